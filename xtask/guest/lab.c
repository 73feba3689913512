/*
 * The lab's first program: FOLDER COMMAND... It makes the host's root its own, and runs the command
 * there, in that folder.
 */
#include <err.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ({ long result_ = (call); if (result_ < 0) err(125, "%s", #call); result_; })

/* Nothing changes the host's files under the lab, so it may cache them. */
#define SHARE_OPTIONS "trans=virtio,msize=512000,cache=loose"

static void enter_the_hosts_root(void)
{
	MUST(mkdir("/host", 0755));
	MUST(mount("folder0", "/host", "9p", 0, SHARE_OPTIONS));
	MUST(mount("/dev", "/host/dev", NULL, MS_BIND | MS_REC, NULL));
	MUST(mount("/proc", "/host/proc", NULL, MS_BIND | MS_REC, NULL));
	MUST(mount("/sys", "/host/sys", NULL, MS_BIND | MS_REC, NULL));
	MUST(mount("tmpfs", "/host/run", "tmpfs", 0, NULL));

	/* After a plain chroot, no process could make a user namespace. */
	MUST(chdir("/host"));
	MUST(mount(".", "/", NULL, MS_MOVE, NULL));
	MUST(chroot("."));
}

int main(int argc, char **argv)
{
	int status;

	if (argc < 3)
		errx(2, "usage: lab FOLDER COMMAND...");
	enter_the_hosts_root();
	MUST(chdir(argv[1]));

	if (MUST(fork()) == 0) {
		execvp(argv[2], argv + 2);
		err(127, "cannot run %s", argv[2]);
	}
	MUST(wait(&status));
	sync();
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
