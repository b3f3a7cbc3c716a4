"""The hardware of this computer, found without a framework."""
