-- Turns version 2 into version 3.

ALTER TABLE leases ADD outside INTEGER;
ALTER TABLE hours ADD outside REAL NOT NULL DEFAULT 0;

PRAGMA user_version = 3;
