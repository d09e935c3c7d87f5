"""What a hardware design needs from a network: words, rules and test vectors."""
