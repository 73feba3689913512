/* Prints all that a copy must keep of the tree that its argument names, less the top itself. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static ino_t inodes[10000];
static int inode_count;

/* The same for each name of one file. */
static int number_of(ino_t inode)
{
	for (int i = 0; i < inode_count; i++) {
		if (inodes[i] == inode)
			return i;
	}
	inodes[inode_count] = inode;
	return inode_count++;
}

static void print_bytes(const char *bytes, ssize_t length)
{
	putchar(' ');
	for (ssize_t i = 0; i < length; i++)
		printf(bytes[i] > ' ' && bytes[i] < 127 ? "%c" : "\\%02x", (unsigned char)bytes[i]);
}

static unsigned long hash_of(const char *name)
{
	FILE *file = fopen(name, "r");
	unsigned long hash = 1;

	for (int byte; (byte = getc(file)) != EOF;)
		hash = hash * 1099511628211UL + byte;
	fclose(file);
	return hash;
}

static void list(const char *folder, int depth)
{
	struct dirent **entries;
	int count = chdir(folder) ? -1 : scandir(".", &entries, NULL, alphasort);

	if (count < 0)
		exit(90);
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;
		struct stat file;
		char bytes[4096];

		if (!strcmp(name, ".") || !strcmp(name, "..") || lstat(name, &file))
			continue;
		printf("%d %o %ld.%09ld", depth, file.st_mode, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
		print_bytes(name, strlen(name));
		print_bytes(bytes, readlink(name, bytes, sizeof(bytes)));
		print_bytes(bytes, lgetxattr(name, "user.note", bytes, sizeof(bytes)));
		if (S_ISREG(file.st_mode))
			printf(" file %d of %ld names, %lx", number_of(file.st_ino), file.st_nlink, hash_of(name));
		putchar('\n');
		if (S_ISDIR(file.st_mode))
			list(name, depth + 1);
	}
	if (chdir(".."))
		exit(91);
}

int main(int argc, char **argv)
{
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	fprintf(stderr, "ring %d\n", cs & 3);
	list(argv[1], 0);
	return 0;
}
