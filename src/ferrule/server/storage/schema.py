"""The database's tables. A change needs a higher FORMAT, a way up from the last, and a fixture of its own."""

FORMAT = 1

# Times are seconds since 1970.
TABLES = """
CREATE TABLE files (
    id TEXT PRIMARY KEY,
    filename TEXT NOT NULL,
    purpose TEXT NOT NULL,  -- 'batch' is an upload, in files/; 'batch_output' is made of rows in `results`
    bytes INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);
CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    model TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    input_file_id TEXT NOT NULL,
    output_file_id TEXT NOT NULL,  -- these two get their rows in `files` when the batch ends
    error_file_id TEXT NOT NULL,
    completion_window TEXT NOT NULL,
    metadata TEXT NOT NULL,
    output_seconds INTEGER,
    status TEXT NOT NULL DEFAULT 'validating',
    failure TEXT,
    created_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    in_progress_at INTEGER,
    ended_at INTEGER,
    expires_at INTEGER,
    total INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    cached_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    reasoning_tokens INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE requests (  -- the lines that have no result yet
    batch_id TEXT NOT NULL,
    line INTEGER NOT NULL,
    custom_id TEXT NOT NULL,  -- as JSON
    body BLOB NOT NULL,
    PRIMARY KEY (batch_id, line),
    UNIQUE (batch_id, custom_id)
);
CREATE TABLE results (
    file_id TEXT NOT NULL,
    line INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (file_id, line)
);
CREATE TABLE responses (
    id TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    reply BLOB NOT NULL,
    input BLOB  -- every item that the model saw; NULL for a chat completion
);
CREATE INDEX responses_by_expiry ON responses (expires_at);
CREATE TABLE items (  -- finds the response that an output item is in
    id TEXT PRIMARY KEY,
    response_id TEXT NOT NULL REFERENCES responses ON DELETE CASCADE
);
CREATE INDEX items_by_response ON items (response_id);
"""
