"""What the journal says over builds, for the board and `gemmwatch status` alike."""
