-- The hosts whose marks moved.
insert into due_hosts select distinct cluster, host from moved_marks;

-- A kernel line that names no host may be a copy of any host's.
insert into due_hosts
select cluster, host
from host_numbers
where cluster in (select cluster from due_hosts)
    and cluster in (
        select cluster from fact_kernel_lines where host is null
        union select cluster from news_kernel_lines where host is null
    );
