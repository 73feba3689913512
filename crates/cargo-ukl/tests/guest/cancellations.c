/* Single-steps a thread towards a read that never ends, and cancels it after each number of steps. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define TRAP_FLAG 0x100

static int never_written[2];
static atomic_int steps_left, has_stopped, is_cancelled, is_at_call;

/* Whether the next instruction is `syscall`, or a jump through a pointer to the kernel's half. */
static int enters_kernel(const unsigned char *code)
{
	int distance;
	long target;

	if (code[0] != 0xff || code[1] != 0x25)
		return code[0] == 0x0f && code[1] == 0x05;
	memcpy(&distance, code + 2, sizeof(distance));
	memcpy(&target, code + 6 + distance, sizeof(target));
	return target < 0;
}

/* Every signal is blocked in here, so the cancellation's arrives at the stepped instruction. */
static void on_step(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	is_at_call = enters_kernel((void *)registers[REG_RIP]);
	if (--steps_left > 0 && !is_at_call)
		return;
	registers[REG_EFL] &= ~TRAP_FLAG;
	has_stopped = 1;
	while (!is_cancelled)
		sched_yield();
}

static void *step_into_read(void *unused)
{
	char byte;

	__asm__ volatile("pushf; orl %0, (%%rsp); popf" : : "i"(TRAP_FLAG) : "cc", "memory");
	return (void *)read(never_written[0], &byte, 1);
}

int main(void)
{
	struct sigaction action = { .sa_sigaction = on_step, .sa_flags = SA_SIGINFO };
	char byte = 0;
	int cs;

	/* sigfillset() would leave out the C library's own signals. */
	memset(&action.sa_mask, 0xff, sizeof(action.sa_mask));
	if (sigaction(SIGTRAP, &action, NULL) || pipe(never_written))
		return 1;
	/* These go through the same site, and the caller counts how many took the gate. */
	for (int i = 0; i < 500; i++)
		if (write(never_written[1], &byte, 1) != 1 || read(never_written[0], &byte, 1) != 1)
			return 1;

	/* A missed cancellation never ends. */
	alarm(30);
	for (int steps = 1; !is_at_call; steps++) {
		pthread_t thread;
		void *result;

		steps_left = steps;
		has_stopped = is_cancelled = 0;
		pthread_create(&thread, NULL, step_into_read, NULL);
		while (!has_stopped)
			sched_yield();
		pthread_cancel(thread);
		is_cancelled = 1;
		if (pthread_join(thread, &result) || result != PTHREAD_CANCELED)
			return 2;
	}
	__asm__("mov %%cs, %0" : "=r"(cs));
	printf("ring %d: cancelled at each step\n", cs & 3);
}
