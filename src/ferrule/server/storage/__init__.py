"""What a server keeps on disk: uploaded files, batches and stored responses. docs/batches.md gives the format."""
