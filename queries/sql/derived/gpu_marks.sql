-- One fingerprint per application Xid that other users' jobs cast doubt on.
select cluster, host, started_at as moment, hash(suspect) as mark from suspect_gpus as suspect
