-- Turns version 1 into version 2. The view hours_of_1 is hours_of_1.sql.

ALTER TABLE leases ADD peak_is_counted INTEGER;
ALTER TABLE leases ADD refused_bytes INTEGER;
ALTER TABLE leases ADD refused_beside_bytes INTEGER;
ALTER TABLE leases ADD exit_code INTEGER;
ALTER TABLE leases ADD blames_memory INTEGER;

CREATE TABLE named_hours (
    hour INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    user TEXT NOT NULL,
    gpu INTEGER NOT NULL REFERENCES gpus,
    promised REAL NOT NULL,
    used REAL NOT NULL,
    idle REAL NOT NULL,
    PRIMARY KEY (hour, uid, user, gpu)
) WITHOUT ROWID;
INSERT INTO named_hours SELECT * FROM hours_of_1;
DROP VIEW hours_of_1;
DROP TABLE hours;
ALTER TABLE named_hours RENAME TO hours;

CREATE TABLE days (turn INTEGER PRIMARY KEY, day INTEGER NOT NULL UNIQUE);
INSERT INTO days (day)
SELECT (started_ms + duration_ms) / 86400000 FROM leases UNION SELECT hour / 24 FROM hours ORDER BY 1;

PRAGMA user_version = 2;
