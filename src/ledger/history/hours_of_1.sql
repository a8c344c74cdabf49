-- Version 1's hours, in the form of version 2. They had only a UID, so each gets the name that the UID's
-- leases had nearest to that hour. A tie goes to a real name, and then to the earlier account.
WITH accounts AS MATERIALIZED (
    SELECT uid, user, min(started_ms) / 3600000 AS first_hour, max(started_ms + duration_ms) / 3600000 AS last_hour
    FROM leases GROUP BY uid, user
)
SELECT hour, uid, coalesce((
    SELECT user FROM (
        SELECT accounts.*, max(first_hour - hours.hour, hours.hour - last_hour, 0) AS distance
        FROM accounts WHERE accounts.uid = hours.uid
    ) ORDER BY distance, user = CAST(uid AS TEXT), first_hour
), CAST(uid AS TEXT)) AS user, gpu, promised, used, idle
FROM hours
