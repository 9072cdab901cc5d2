"""The files that people export, as rows. `rows.open_rows` is the way in."""
