/* Stands in for any other driver library. ORIGIN tells copies apart. */
const char *origin(void) { return ORIGIN; }
