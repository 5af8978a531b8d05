"""Tables as people and spreadsheets save them: outage lists, inventories and check results."""
