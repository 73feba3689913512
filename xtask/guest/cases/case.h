/*
 * Our own conformance cases. A case passes by returning. Whatever it prints must
 * also be the same in every mode, unless it is a RING0_CASE, which Linux cannot run.
 */
#ifndef CASE_H
#define CASE_H

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

struct test_case {
	const char *name;
	const char *kind;
	void (*run)(void);
};

#define DEFINE_CASE(name, kind) \
	static void case_##name(void); \
	static const struct test_case entry_##name \
		__attribute__((used, section("cases"), aligned(8))) = { #name, kind, case_##name }; \
	static void case_##name(void)

#define CASE(name) DEFINE_CASE(name, "compared")
#define RING0_CASE(name) DEFINE_CASE(name, "ring0")
/* Run only when asked for by name. */
#define HELPER(name) DEFINE_CASE(name, "helper")

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define FAILS_WITH(call, error) CHECK((long)(call) == -1 && errno == (error))

/* A ring-3 program; see runner.c. */
#define ORDINARY_PROGRAM "/runner"
#define SELF "/proc/self/exe"
#define PAGE 4096
#define MILLISECOND 1000000L

void __attribute__((noreturn)) fail(const char *file, int line, const char *condition);

int ring(void);
int cpus(void);
void pin_to_cpu(int cpu);
long now(void);
struct ukl_counters counters(void);
long proc_number(const char *path, const char *label);

void on_signal(int signal, void (*handler)(int, siginfo_t *, void *), int flags);
void do_nothing(int signal, siginfo_t *info, void *context);
/* SIGALRM every so often, or with 0 never again. */
void tick_every(long microseconds);

pid_t start_child(void (*body)(void));
/* These give an exit status, or minus the signal. */
int wait_for(pid_t child);
int in_child(void (*body)(void));
pthread_t start_thread(void *(*body)(void *), void *argument);
void *join(pthread_t thread);
/* Returns once the thread or process is asleep. */
void wait_until_asleep(pid_t id);

/* A connected pair of TCP sockets on loopback, without Nagle's delay. */
void tcp_pair(int family, int pair[2]);

#ifdef __cplusplus
}
#endif

#endif
