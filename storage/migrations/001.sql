-- Times are epoch milliseconds. Credits are nanos, and multipliers are parts per million.

CREATE TABLE ledger (
    config_revision INTEGER NOT NULL,
    config_source TEXT,
    config_hash TEXT,
    hmac_key BLOB,
    pseudonym_key BLOB,
    usage_from TEXT NOT NULL DEFAULT '',  -- retention may have deleted earlier days
    decisions_from TEXT NOT NULL DEFAULT '',
    health_checks INTEGER NOT NULL DEFAULT 0
);
INSERT INTO ledger (config_revision) VALUES (0);

-- A removed entry keeps its row with no body, so that other processes see it go.
CREATE TABLE policy (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    body BLOB,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;
CREATE INDEX policy_by_revision ON policy (revision);

CREATE TABLE audit_log (
    id INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    day TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    target TEXT NOT NULL,
    config_revision INTEGER NOT NULL,
    changes BLOB NOT NULL
);
CREATE INDEX audit_by_day ON audit_log (day);

CREATE TABLE sessions (
    id TEXT NOT NULL PRIMARY KEY,
    user_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    selection_mode TEXT NOT NULL,
    manual_route TEXT,
    selection_revision INTEGER NOT NULL,
    family TEXT NOT NULL,
    expires_at INTEGER,
    revoked INTEGER NOT NULL,
    task_scope TEXT,
    task_max_tokens INTEGER NOT NULL,
    task_max_ms INTEGER NOT NULL,
    claimed_groups TEXT NOT NULL,
    parent_id TEXT,
    used_at INTEGER NOT NULL,
    last_request_id TEXT
);
CREATE INDEX sessions_by_parent ON sessions (parent_id) WHERE parent_id IS NOT NULL;

CREATE TABLE people (
    user_id TEXT NOT NULL PRIMARY KEY,
    display_name TEXT,
    email TEXT
) WITHOUT ROWID;

CREATE TABLE tasks (
    family TEXT NOT NULL,
    scope TEXT NOT NULL,
    generation TEXT NOT NULL,
    started_at INTEGER,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (family, scope)
) WITHOUT ROWID;

CREATE TABLE ties (
    key TEXT NOT NULL PRIMARY KEY,
    route_id TEXT NOT NULL,
    created_at INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE classifier_cache (
    key TEXT NOT NULL PRIMARY KEY,
    body BLOB NOT NULL,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX classifier_cache_by_expiry ON classifier_cache (expires_at);

CREATE TABLE candidate_sets (
    digest TEXT NOT NULL PRIMARY KEY,
    body BLOB NOT NULL
);

CREATE TABLE routing_decisions (
    id INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL,
    fallback_index INTEGER NOT NULL,
    usage_kind TEXT NOT NULL,
    parent_request_id TEXT,
    session_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    step INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    day TEXT NOT NULL,
    config_revision INTEGER NOT NULL,
    selection_mode TEXT NOT NULL,
    routing_mode TEXT NOT NULL,
    strategy TEXT NOT NULL,
    task_type TEXT NOT NULL,
    complexity TEXT NOT NULL,
    difficulty NUMERIC NOT NULL,
    confidence NUMERIC NOT NULL,
    classifier_source TEXT NOT NULL,
    classifier_reason TEXT,
    context_tokens INTEGER NOT NULL,
    images INTEGER NOT NULL,
    tools INTEGER NOT NULL,
    minimum_quality NUMERIC,
    route_id TEXT,
    error_code TEXT,
    multiplier_ppm INTEGER NOT NULL,
    weights TEXT NOT NULL,
    tokens_per_credit INTEGER NOT NULL,
    quality NUMERIC,
    baseline_ppm INTEGER NOT NULL,
    baseline_weights TEXT NOT NULL,
    baseline_quality NUMERIC,
    max_output_tokens INTEGER,
    limits TEXT NOT NULL,
    stopped_by TEXT NOT NULL,
    task_scope TEXT,
    finalize INTEGER NOT NULL,
    causes TEXT NOT NULL,
    changed_fields TEXT NOT NULL,
    candidate_set TEXT NOT NULL,
    decision_hash TEXT NOT NULL,
    UNIQUE (request_id, fallback_index)
);
CREATE INDEX decisions_by_day ON routing_decisions (day);
CREATE INDEX decisions_by_parent ON routing_decisions (parent_request_id)
    WHERE parent_request_id IS NOT NULL;

-- Decisions that the conversation's log has not acknowledged. All others are committed.
CREATE TABLE pending_decisions (
    request_id TEXT NOT NULL,
    fallback_index INTEGER NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (request_id, fallback_index)
) WITHOUT ROWID;

-- One row for each attempt in flight.
CREATE TABLE holds (
    request_id TEXT NOT NULL,
    fallback_index INTEGER NOT NULL,
    owner TEXT NOT NULL,
    nanos INTEGER NOT NULL,
    PRIMARY KEY (request_id, fallback_index)
) WITHOUT ROWID;

-- Running totals of usage_events, holds and adjustments, so that admission never sums rows.
CREATE TABLE balances (
    period TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    spent_nanos INTEGER NOT NULL,
    held_nanos INTEGER NOT NULL,
    granted_nanos INTEGER NOT NULL,
    alerted_percent INTEGER NOT NULL,
    PRIMARY KEY (period, kind, name)
) WITHOUT ROWID;

-- The current minute of each user and route that has a rate limit.
CREATE TABLE rates (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    minute INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    in_flight INTEGER NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

CREATE TABLE adjustments (
    id INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    day TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    period TEXT NOT NULL,
    credit_nanos INTEGER NOT NULL,
    request_id TEXT,
    reason TEXT
);
CREATE INDEX adjustments_by_day ON adjustments (day);
CREATE INDEX adjustments_by_request ON adjustments (request_id);

CREATE TABLE usage_events (
    id INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL,
    fallback_index INTEGER NOT NULL,
    usage_kind TEXT NOT NULL,
    parent_request_id TEXT,
    user_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    step INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    day TEXT NOT NULL,
    period TEXT GENERATED ALWAYS AS (substr(day, 1, 7)),
    route_id TEXT NOT NULL,
    provider TEXT GENERATED ALWAYS AS (substr(route_id, 1, instr(route_id, ':') - 1)),
    model TEXT GENERATED ALWAYS AS (substr(route_id, instr(route_id, ':') + 1)),
    routing_mode TEXT NOT NULL,
    task_type TEXT NOT NULL,
    multiplier_ppm INTEGER NOT NULL,
    weights TEXT NOT NULL,
    tokens_per_credit INTEGER NOT NULL,
    quality NUMERIC,
    baseline_ppm INTEGER NOT NULL,
    baseline_quality NUMERIC,
    baseline_nanos INTEGER NOT NULL,
    limits TEXT NOT NULL,
    state TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    credit_nanos INTEGER NOT NULL,
    usage_missing INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    attempt_origin TEXT NOT NULL,
    finish_kind TEXT,
    error_code TEXT,
    http_status INTEGER,
    latency_ms INTEGER,
    first_output_ms INTEGER,
    UNIQUE (request_id, fallback_index)
);
CREATE INDEX usage_by_day ON usage_events (day);

-- What deleted usage rows had cost, so that the balances can still be verified.
CREATE TABLE pruned_charges (
    limits TEXT NOT NULL,
    user_id TEXT NOT NULL,
    day TEXT NOT NULL,
    credit_nanos INTEGER NOT NULL
);

-- Usage rows that are not in the daily totals yet.
CREATE TABLE unrolled (id INTEGER NOT NULL PRIMARY KEY);
CREATE TRIGGER queue_usage AFTER INSERT ON usage_events BEGIN INSERT INTO unrolled VALUES (new.id); END;

CREATE TABLE daily_users (
    day TEXT NOT NULL,
    user_id TEXT NOT NULL,
    route_id TEXT NOT NULL,
    requests REAL NOT NULL,
    attempts REAL NOT NULL,
    tokens REAL NOT NULL,
    nanos REAL NOT NULL,
    PRIMARY KEY (day, user_id, route_id)
) WITHOUT ROWID;

CREATE TABLE daily_routes (
    day TEXT NOT NULL,
    mode TEXT NOT NULL,
    route_id TEXT NOT NULL,
    requests REAL NOT NULL,
    attempts REAL NOT NULL,
    tokens REAL NOT NULL,
    nanos REAL NOT NULL,
    visits REAL NOT NULL,
    served REAL NOT NULL,
    completed REAL NOT NULL,
    fallbacks REAL NOT NULL,
    first_fallbacks REAL NOT NULL,
    unmeasured REAL NOT NULL,
    latency_ms REAL NOT NULL,
    baseline_nanos REAL NOT NULL,
    quality REAL NOT NULL,
    baseline_quality REAL NOT NULL,
    PRIMARY KEY (day, mode, route_id)
) WITHOUT ROWID;

-- Completed attempts by their latency, cut to two digits.
CREATE TABLE daily_latencies (
    day TEXT NOT NULL,
    ms INTEGER NOT NULL,
    route_id TEXT NOT NULL,
    attempts REAL NOT NULL,
    PRIMARY KEY (day, ms, route_id)
) WITHOUT ROWID;
