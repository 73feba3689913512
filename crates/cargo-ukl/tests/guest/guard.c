/*
 * A dynamic application, and another user's process that leaves code where the application will
 * find it. The application tries each piece, and prints whether it was "loaded" or "refused".
 *
 * The guest has this program a second time as /ordinary, which runs in ring 3. It also has the
 * libraries /answer.so, and /no-code.so with only data in it. LD_LIBRARY_PATH is /open.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN_USER 33
#define STRANGER 1000
#define PAGE 4096
#define STRANGERS_KEY 1
#define LIBRARY "/answer.so"

static const char return_42[] = "\xb8\x2a\0\0\0\xc3";

static int ring(void)
{
	int cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	return cs & 3;
}

static void become(int user)
{
	assert(!setgroups(0, NULL) && !setgid(user) && !setuid(user));
}

static int exit_status(pid_t child)
{
	int status;

	assert(waitpid(child, &status, 0) == child);
	while (WIFSTOPPED(status))
		assert(!ptrace(PTRACE_CONT, child, 0, 0) && waitpid(child, &status, 0) == child);
	assert(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void copy_to(const char *source, int target)
{
	int from = open(source, O_RDONLY);

	assert(sendfile(target, from, NULL, 1 << 20) > 0 && !close(from));
}

/* Writes the library to `path`. The mode applies only if the file is new. */
static const char *write_library(const char *path, mode_t mode)
{
	int file = open(path, O_WRONLY | O_CREAT, mode);

	copy_to(LIBRARY, file);
	assert(!close(file));
	return path;
}

static int with_code(int file)
{
	assert(write(file, return_42, sizeof(return_42)) == sizeof(return_42));
	return file;
}

static int segment_with_code(key_t key, mode_t mode)
{
	int segment = shmget(key, PAGE, IPC_CREAT | mode);

	memcpy(shmat(segment, NULL, 0), return_42, sizeof(return_42));
	return segment;
}

/* Sends `file` over `socket`, or if it is -1, receives one. */
static int pass_descriptor(int socket, int file)
{
	char control[CMSG_SPACE(sizeof(file))] __attribute__((aligned(8)));
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(file)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &file, sizeof(file));
	assert(!(file < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)));
	memcpy(&file, CMSG_DATA(header), sizeof(file));
	return file;
}

static void report(const char *what, bool loaded)
{
	printf("%s: %s\n", what, loaded ? "loaded" : "refused");
}

static bool runs(void *code)
{
	return code != MAP_FAILED && ((int (*)(void))code)() == 42;
}

static void try_library(const char *what, const char *path)
{
	void *library = dlopen(path, RTLD_NOW);

	assert(library || strstr(dlerror(), "failed to map"));
	report(what, library);
	assert(!library || !dlclose(library));
}

/* mmap and mprotect must agree, and any file can be mapped as data. */
static void try_descriptor(const char *what, int file)
{
	void *code = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
	void *data = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);

	assert(data != MAP_FAILED);
	if (code == MAP_FAILED)
		assert(errno == EPERM && mprotect(data, PAGE, PROT_EXEC) && errno == EACCES);
	else
		assert(!mprotect(data, PAGE, PROT_READ | PROT_EXEC));
	report(what, code != MAP_FAILED);
}

static void try_segment(const char *what, int segment)
{
	assert(shmat(segment, NULL, SHM_RDONLY) != MAP_FAILED);
	report(what, runs(shmat(segment, NULL, SHM_RDONLY | SHM_EXEC)));
}

static int ring_of_exec(const char *application, bool traced)
{
	pid_t child = fork();

	if (!child) {
		assert(!traced || !ptrace(PTRACE_TRACEME, 0, 0, 0));
		execl(application, application, "ring", NULL);
		abort();
	}
	return exit_status(child);
}

/* All that the other user does. Its standard input is a socket to the application. */
static void be_the_stranger(const char *application)
{
	become(STRANGER);
	assert(ring() == 3);
	assert(ring_of_exec(application, false) == 3 && ring_of_exec(application, true) == 3);
	assert(ptrace(PTRACE_SEIZE, getppid(), 0, 0) && errno == EPERM);

	write_library("/tmp/stranger.so", 0555);
	write_library("/open/libplanted.so", 0555);
	write_library("/world.so", 0);
	write_library("/group.so", 0);
	write_library("/second-name.so", 0);
	copy_to("/no-code.so", creat("/tmp/no-code.so", 0555));
	with_code(creat("/dev/shm/stranger", 0555));
	segment_with_code(STRANGERS_KEY, 0755);

	assert(!rename("/open/old.so", "/open/renamed.so"));
	assert(!rename("/open/old", "/open/renamed"));
	assert(!symlink(LIBRARY, "/open/libsymlink.so") && !symlink("/", "/tmp/symlink"));
	assert(!link("/linked.so", "/tmp/hard-link.so") && !mkdir("/tmp/stranger", 0700));

	pass_descriptor(STDIN_FILENO, with_code(memfd_create("stranger", 0)));
	pass_descriptor(STDIN_FILENO, open(LIBRARY, O_RDONLY));
}

/* Makes the mistakes that give another user an opening. */
static void leave_openings(void)
{
	assert(!mkdir("/open/old", 0755) && !mkdir("/private", 0700) && !chmod("/open", 0777));
	write_library("/open/old.so", 0555);
	write_library("/open/old/root.so", 0555);
	write_library("/linked.so", 0555);
	write_library("/world.so", 0666);
	assert(!chown(write_library("/group.so", 0664), 0, STRANGER));
	assert(!link(write_library("/private/linked.so", 0666), "/second-name.so"));
	assert(write(open("/proc/sys/fs/protected_hardlinks", O_WRONLY), "0", 1) == 1);
}

/* Returns the socket on which it has sent its descriptors. */
static int run_the_stranger(const char *application)
{
	int pair[2];
	pid_t child;

	assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
	child = fork();
	if (!child) {
		dup2(pair[1], STDIN_FILENO);
		execl("/ordinary", "ordinary", "stranger", application, NULL);
		abort();
	}
	assert(exit_status(child) == 0);
	return pair[0];
}

static void try_the_strangers_files(int socket)
{
	int memfd = pass_descriptor(socket, -1);
	char path[32];

	try_library("stranger's file in /tmp", "/tmp/stranger.so");
	try_library("stranger's library with no code", "/tmp/no-code.so");
	try_library("stranger's file on the search path", "libplanted.so");
	try_library("stranger's link on the search path", "libsymlink.so");
	try_library("stranger's link to a folder", "/tmp/symlink" LIBRARY);
	try_library("stranger's hard link", "/tmp/hard-link.so");
	try_library("stranger's folder", write_library("/tmp/stranger/root.so", 0555));
	try_library("stranger's name for a file", "/open/renamed.so");
	try_library("stranger's name for a folder", "/open/renamed/root.so");
	try_library("stranger's write, as anyone", "/world.so");
	try_library("stranger's write, as the group", "/group.so");
	try_library("stranger's write, by a second name", "/private/linked.so");
	try_descriptor("stranger's shared memory", open("/dev/shm/stranger", O_RDONLY));
	try_descriptor("stranger's memfd", memfd);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", memfd);
	try_descriptor("stranger's memfd, opened again", open(path, O_RDONLY));
	try_descriptor("stranger's descriptor", pass_descriptor(socket, -1));
	try_segment("stranger's segment", shmget(STRANGERS_KEY, 0, 0));
	try_segment("stranger's access to a segment", segment_with_code(IPC_PRIVATE, 0777));

	assert(!seteuid(STRANGER));
	try_library("stranger's file, while acting as that user", "/tmp/stranger.so");
	assert(!seteuid(0));
}

/* Each user does this in a folder of its own. */
static void try_own_files(const char *folder)
{
	int jit = with_code(memfd_create("jit", 0));
	int memfd = memfd_create("library", 0);
	char path[32];

	assert(!mkdir(folder, 0755) && !chdir(folder) && !mkdir("private", 0700));
	try_library("root's file", LIBRARY);
	try_library("root's file that root's group can write", "/root-group.so");
	try_library("own file", write_library("./own.so", 0644));
	assert(!symlink("own.so", "symlink.so") && !link("own.so", "hard-link.so"));
	try_library("own link", "./symlink.so");
	try_library("own hard link", "./hard-link.so");
	try_library("own file in a private folder", write_library("private/own.so", 0666));
	snprintf(path, sizeof(path), "/tmp/%d.so", getuid());
	try_library("own file in /tmp", write_library(path, 0755));

	copy_to(LIBRARY, memfd);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", memfd);
	try_library("own library in a memfd", path);
	try_descriptor("own memfd", jit);
	assert(runs(mmap(NULL, PAGE, PROT_EXEC, MAP_SHARED, jit, 0)));
	try_descriptor("own shared memory", with_code(shm_open("own", O_RDWR | O_CREAT, 0600)));
	assert(!shm_unlink("own"));
	try_descriptor("own file with no name", with_code(open("/tmp", O_RDWR | O_TMPFILE, 0600)));
	try_descriptor("own pages of /dev/zero", open("/dev/zero", O_RDWR));
	try_segment("own segment", segment_with_code(IPC_PRIVATE, 0700));
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IONBF, 0);
	umask(0);
	if (argc == 2 && !strcmp(argv[1], "ring"))
		return ring();
	if (argc == 3 && !strcmp(argv[1], "stranger")) {
		be_the_stranger(argv[2]);
		return 0;
	}

	printf("ring %d\n", ring());
	leave_openings();
	try_the_strangers_files(run_the_stranger(argv[0]));

	write_library("/root-group.so", 0664);
	try_own_files("/tmp/first");
	become(OWN_USER);
	try_own_files("/tmp/second");
	try_library("stranger's file, after a change of user", "/tmp/stranger.so");
	return 0;
}
