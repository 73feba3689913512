/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Direct calls into the kernel, for an application that ukl runs in ring 0.
 * Link with -lukl_shortcuts, or ask pkg-config for ukl-shortcuts.
 *
 * Every call takes the ordinary path outside ring 0, and under a seccomp filter
 * that allows only Linux's system calls. A failure is -1 or NULL, with errno
 * set. No call is a cancellation point.
 */
#ifndef UKL_SHORTCUTS_H
#define UKL_SHORTCUTS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UKL_MODE_LINUX 0
#define UKL_MODE_BASE 1
#define UKL_MODE_BYPASS 2
#define UKL_MODE_SHORTCUT 3

/* The mode in force. */
int ukl_mode(void);

/* Events since boot, over all ring-0 threads. New fields are added at the end. */
struct ukl_counters {
	uint64_t full;             /* calls that did all of Linux's entry work */
	uint64_t bypass;           /* calls that skipped it */
	uint64_t bypass_exit_work; /* of those, the calls that found work on leaving */
	uint64_t tcp_send;         /* sends that went straight to TCP */
	uint64_t tcp_recv;         /* receives that went straight to TCP */
	uint64_t udp_send;         /* sends that went straight to UDP */
	uint64_t udp_recv;         /* receives that went straight to UDP */
	uint64_t fallback;         /* shortcut calls that needed the ordinary path */
	uint64_t leaf;             /* calls answered on the application's own stack */
	uint64_t ret;              /* interrupts and faults that returned without IRET */
	uint64_t deferred;         /* reschedules that a run-to-completion section put off */
	uint64_t overruns;         /* such sections that outlasted their budget */
	uint64_t batched;          /* packets that were sent as part of a batch */
	uint64_t requests;         /* segments that went from a driver straight to TCP */
	uint64_t replies;          /* segments that went from TCP straight to a driver */
	uint64_t notified;         /* times that the end of a batch notified the device */
	uint64_t predicted;        /* requests that TCP took by the short way */
	uint64_t fast_reads;       /* reads that took a whole request, or found none, by the short way */
	uint64_t fast_sends;       /* sends that TCP took by the short way */
	uint64_t fast_files;       /* calls of sendfile that needed no pipe */
	uint64_t polled;           /* frames that a busy thread received itself, with no interrupt */
	uint64_t fast_faults;      /* first writes to anonymous pages that took the short way */
	uint64_t fast_frames;      /* replies that went from TCP to virtio-net's ring in one step */
};

/* Fills in `size` bytes of `counters`. Outside ring 0 they are all zero. */
int ukl_get_counters(struct ukl_counters *counters, size_t size);

#define UKL_BYPASS_OFF 0
#define UKL_BYPASS_ON 0x7fffffff

/*
 * Chooses whether this thread's calls skip Linux's entry and exit work. A value
 * between the two above is a number of calls, after which bypass turns off.
 * Returns the old setting. Only the bypass and shortcut modes can turn it on.
 */
long ukl_set_bypass(long setting);

/* As send and recv. A descriptor that is not plain TCP takes the ordinary path. */
ssize_t ukl_tcp_send(int fd, const void *buf, size_t len, int flags);
ssize_t ukl_tcp_recv(int fd, void *buf, size_t len, int flags);

/* As sendmsg and recvmsg, for a message that has only buffers. */
ssize_t ukl_tcp_sendv(int fd, const struct iovec *iov, size_t count, int flags);
ssize_t ukl_tcp_recvv(int fd, const struct iovec *iov, size_t count, int flags);

/* As sendto and recvfrom. A descriptor that is not UDP takes the ordinary path. */
ssize_t ukl_udp_send(int fd, const void *buf, size_t len, int flags,
		     const struct sockaddr *to, socklen_t to_len);
ssize_t ukl_udp_recv(int fd, void *buf, size_t len, int flags,
		     struct sockaddr *from, socklen_t *from_len);

/*
 * While batching is on, this thread's packets wait in a virtio device's ring,
 * and the device is told of many at once. Every way of sending takes part, and
 * returns what it always does. The packets leave, in order, when batching is
 * turned off, when 64 are waiting, when the thread sleeps or is preempted, or at
 * the next timer tick. Returns the old setting. Only shortcut mode can turn it on.
 */
int ukl_set_batching(int on);

#define UKL_SECTION_MAX_NS 1000000000

/*
 * Begins a run-to-completion section: until it ends or its time budget runs out,
 * this thread keeps its CPU unless it sleeps, and its signals wait. It is not
 * mutual exclusion. Pass the result to ukl_section_end. A section that begins
 * inside another shares its budget. EINVAL: the budget is 0 or over the maximum.
 *
 * The signal mask does not change. Faults, SIGABRT, SIGKILL, SIGSTOP, SIGTTIN and
 * SIGTTOU never wait, and a call that asks for signals, such as sigsuspend, gets
 * them. The end of the budget interrupts a call only if a signal was waiting.
 */
long ukl_section_begin(uint64_t budget_ns);
void ukl_section_end(long token);

/*
 * Zeroed memory that never faults, and that any call accepts. A child shares it
 * after fork, as with MAP_SHARED. It is freed when no process has it any more.
 */
void *ukl_pinned_alloc(size_t size);
int ukl_pinned_free(void *buffer, size_t size);

/*
 * Calls any kernel function, with up to six integer arguments, on the kernel
 * stack. Nothing checks the arguments, and a mistake is a kernel bug. A name
 * that the kernel lacks fails the build. The result is a long, and one from
 * -4095 to -1 becomes -1 and errno. If the function returns an int, cast the
 * result to int, which keeps a negative errno as it is.
 * ENOSYS: the program is not in ring 0.
 *
 *	long seconds = UKL_KERNEL_CALL(ktime_get_seconds, 0);
 */
#define UKL_KERNEL_CALL(name, ...) __extension__({ \
	const uintptr_t ukl_arguments_[6] = { __VA_ARGS__ }; \
	const void *ukl_function_; \
	__asm__(".weak __ukl_import_" #name "\n\t" \
		".hidden __ukl_import_" #name "\n\t" \
		"movabsq $__ukl_import_" #name ", %0" : "=r"(ukl_function_)); \
	ukl_kernel_call(ukl_function_, ukl_arguments_); \
})
long ukl_kernel_call(const void *function, const uintptr_t arguments[6]);

#ifdef __cplusplus
}
#endif

#endif /* UKL_SHORTCUTS_H */
