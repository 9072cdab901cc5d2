"""The database's tables. A change needs a higher FORMAT, an entry in MIGRATIONS, and a fixture of its own."""

FORMAT = 3

# The JSON in these is that of the classes in projects/model.py.
_PROJECTS = """
CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    edition INTEGER NOT NULL DEFAULT 0,  -- rises with each change, so that one made from stale data is done again
    running_on TEXT,  -- the model whose servers go on with its run
    project TEXT NOT NULL  -- Project
);
CREATE TABLE project_files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    name TEXT NOT NULL,
    split TEXT NOT NULL,  -- how it became texts, in words
    warnings TEXT NOT NULL,
    words BLOB,  -- of a document with pages: where each word stands
    document BLOB  -- and the file itself, for its pictures
);
CREATE INDEX files_by_project ON project_files (project_id);
CREATE TABLE project_rows (
    project_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    file_id INTEGER NOT NULL REFERENCES project_files ON DELETE CASCADE,
    run INTEGER NOT NULL,  -- the one that made its record
    confidence REAL,
    length INTEGER NOT NULL,  -- of its text
    digest BLOB NOT NULL,  -- the same for a repeat of its text
    is_labelled INTEGER NOT NULL,
    is_checked INTEGER NOT NULL,  -- in every field
    is_sampled INTEGER NOT NULL,
    row TEXT NOT NULL,  -- Row; the columns above repeat parts of it, for queries
    PRIMARY KEY (project_id, number)
);
CREATE INDEX rows_by_file ON project_rows (file_id);
CREATE INDEX rows_by_state ON project_rows (project_id, run, is_checked, is_sampled, confidence, length, number);
"""

# Times are seconds since 1970. An owner stands for an API key, and is '' for what was stored without one.
TABLES = (
    """
CREATE TABLE files (
    id TEXT PRIMARY KEY,
    filename TEXT NOT NULL,
    purpose TEXT NOT NULL,  -- 'batch' is an upload, in files/; 'batch_output' is made of rows in `results`
    bytes INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    owner TEXT NOT NULL DEFAULT ''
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
    reasoning_tokens INTEGER NOT NULL DEFAULT 0,
    owner TEXT NOT NULL DEFAULT '',
    ending TEXT,  -- the status that it gets once its waiting lines have been given up
    seen_at INTEGER  -- when a server of its model last looked at it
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
    ending TEXT,  -- the batch's, for a line that was given up; `content` then has only its custom_id and number
    PRIMARY KEY (file_id, line)
);
CREATE TABLE responses (
    id TEXT PRIMARY KEY,  -- its owner and then its id, since callers may choose the same ids
    expires_at INTEGER NOT NULL,
    reply BLOB NOT NULL,
    input BLOB,  -- every item that the model saw; NULL for a chat completion
    owner TEXT NOT NULL DEFAULT ''
);
CREATE INDEX responses_by_expiry ON responses (expires_at);
CREATE TABLE items (  -- finds the response that an output item is in
    id TEXT PRIMARY KEY,
    response_id TEXT NOT NULL REFERENCES responses ON DELETE CASCADE
);
CREATE INDEX items_by_response ON items (response_id);
"""
    + _PROJECTS
)

# From each earlier format to the next.
MIGRATIONS = {
    1: """
ALTER TABLE files ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE responses ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE batches ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE batches ADD COLUMN ending TEXT;
ALTER TABLE batches ADD COLUMN seen_at INTEGER;
ALTER TABLE results ADD COLUMN ending TEXT;
UPDATE batches SET seen_at = coalesce(in_progress_at, created_at);
""",
    2: _PROJECTS,
}
