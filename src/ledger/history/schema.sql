-- Version 3. docs/ledger.md describes it.

-- A refusal is a row too. Times are in milliseconds.
CREATE TABLE leases (
    id TEXT NOT NULL,
    uid INTEGER NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    request TEXT NOT NULL,
    gpus TEXT NOT NULL,
    boot_id TEXT NOT NULL,
    queued_ms INTEGER NOT NULL,
    started_ms INTEGER NOT NULL,
    duration_ms INTEGER NOT NULL,
    busy_ms INTEGER NOT NULL,
    idle_ms INTEGER NOT NULL,
    percent_ms INTEGER NOT NULL,
    peak_bytes INTEGER,
    ending TEXT,
    detail TEXT,
    peak_is_counted INTEGER,
    refused_bytes INTEGER,
    refused_beside_bytes INTEGER,
    exit_code INTEGER,
    blames_memory INTEGER,
    outside INTEGER,
    PRIMARY KEY (id, uid)
);
CREATE INDEX leases_by_end ON leases (started_ms + duration_ms);
CREATE INDEX running_leases ON leases (id) WHERE ending IS NULL;

CREATE TABLE gpus (
    gpu INTEGER PRIMARY KEY,
    uuid TEXT NOT NULL UNIQUE,
    gpu_index INTEGER,
    mig_index INTEGER
);

-- The leases again, added up by the hour since 1970. The sums are in GPU-hours.
CREATE TABLE hours (
    hour INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    user TEXT NOT NULL,
    gpu INTEGER NOT NULL REFERENCES gpus,
    promised REAL NOT NULL,
    used REAL NOT NULL,
    idle REAL NOT NULL,
    outside REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (hour, uid, user, gpu)
) WITHOUT ROWID;

-- The days since 1970 on which the monitor has run, in the order in which the clock showed them.
CREATE TABLE days (turn INTEGER PRIMARY KEY, day INTEGER NOT NULL UNIQUE);

PRAGMA user_version = 3;
