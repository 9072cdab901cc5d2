"""Works through the batches in the data folder, whenever live requests leave room."""
