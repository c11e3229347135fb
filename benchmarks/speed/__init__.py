"""Time and peak memory of every command and public function, each against a peer or a stated baseline."""
