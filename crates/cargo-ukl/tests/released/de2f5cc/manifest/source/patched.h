#define PATCHED "no"
