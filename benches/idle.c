/* A server that nobody calls. */
#include <unistd.h>

int main(void)
{
	pause();
}
