"""How a standalone script says what each adapter does. No framework is imported here."""
