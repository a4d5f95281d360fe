-- A random mark for each revision of the policy. A revision with no row has its number as its mark.
CREATE TABLE policy_revisions (
    revision INTEGER NOT NULL PRIMARY KEY,
    stamp INTEGER NOT NULL
) WITHOUT ROWID;

-- What a governor's latest commits answered, for a worker that died before it could say so.
CREATE TABLE batch_answers (
    owner TEXT NOT NULL,
    batch INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    answers BLOB NOT NULL,
    PRIMARY KEY (owner, batch)
) WITHOUT ROWID;

-- Charges that could not be made into usage rows. They count in the balances all the same.
CREATE TABLE set_aside_charges (
    request_id TEXT NOT NULL,
    fallback_index INTEGER NOT NULL,
    credit_nanos INTEGER NOT NULL,
    cause TEXT NOT NULL,
    charge BLOB NOT NULL,
    PRIMARY KEY (request_id, fallback_index)
) WITHOUT ROWID;

CREATE INDEX indeterminate_usage ON usage_events (day) WHERE state = 'indeterminate';

-- How the request was changed to fit its route, by name and between commas.
ALTER TABLE usage_events ADD COLUMN adaptations TEXT;
