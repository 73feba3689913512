/* Knows nothing of ukl. Loads the library that its argument names, and then prints /proc/ukl. */
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	void *plugin = dlopen(argv[argc - 1], RTLD_NOW);
	char line[256];

	assert(plugin);
	int (*ring)(void) = dlsym(plugin, "ring");

	assert(ring() == 0);
	assert(access(getenv("SSL_CERT_FILE"), R_OK) == 0);
	for (int call = 0; call < 500; call++)
		getppid();

	FILE *counters = fopen("/proc/ukl", "r");

	while (fgets(line, sizeof(line), counters))
		fputs(line, stdout);
	return 0;
}
