"""What a call does: its operations, their effects and targets, and where its values came from."""
