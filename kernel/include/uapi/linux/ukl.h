/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * What the kernel offers to the application and to the tool that links it.
 *
 * The kernel compiles against this header and ukl-sys is generated from it,
 * so it includes nothing and uses only the basic C types.
 */
#ifndef _UAPI_LINUX_UKL_H
#define _UAPI_LINUX_UKL_H

/* Modes, in order: each does all that the one before it does. */
#define UKL_MODE_LINUX		0
#define UKL_MODE_BASE		1
#define UKL_MODE_BYPASS		2
#define UKL_MODE_SHORTCUT	3

/*
 * The low half of RAX holds a system call number. If the high half holds the
 * low 32 bits of a kernel function's address, the gate may call that function
 * instead, with the same arguments. UKL_NR_CALL is the number for functions
 * that stand in for no system call. With UKL_KEEP_BIT set in place of a
 * function, the gate keeps the argument registers, as SYSCALL does.
 */
#define UKL_NR_CALL		0x554b
#define UKL_KEEP_BIT		32

/* Bits of ukl_image::options. */
#define UKL_OPTION_RET		1
#define UKL_OPTION_SEALED	2	/* in ring 0, no other user's file can be mapped as code */

/* Settings of a thread's bypass. One between them is a number of calls. */
#define UKL_BYPASS_OFF		0
#define UKL_BYPASS_ON		0x7fffffff

#define UKL_SECTION_MAX_NS	1000000000

/* An init that catches these gets them in place of a reboot(2). systemd has the same. */
#define UKL_SIGNAL_POWER_OFF	38
#define UKL_SIGNAL_RESTART	39

/* The attribute that marks a program or a library in a root's image, and its one byte. */
#define UKL_MARK_NAME		"trusted.overlay.ukl"
#define UKL_MARK_CODE		'c'
#define UKL_MARK_APPLICATION	'a'

#define UKL_IMAGE_VERSION	1
#define UKL_IMAGE_NAME_SIZE	240

/**
 * struct ukl_image - where the application is; the link fills it in
 * @version: UKL_IMAGE_VERSION, as the kernel was built
 * @mode: one of the ring-0 modes
 * @options: UKL_OPTION_ bits
 * @files: the number of struct ukl_image_file at the start of the image
 * @address: the image's physical address, aligned to a page
 * @size: the image's size in bytes
 */
struct ukl_image {
	unsigned int version;
	unsigned int mode;
	unsigned long options;
	unsigned long files;
	unsigned long address;
	unsigned long size;
};

/**
 * struct ukl_image_file - one executable or library
 * @offset: where it starts in the image
 * @size: its size in bytes
 * @name: its absolute path, or its name in /ukl, ending in a NUL
 */
struct ukl_image_file {
	unsigned long offset;
	unsigned long size;
	char name[UKL_IMAGE_NAME_SIZE];
};

/**
 * struct ukl_counters - events since boot, over all ring-0 threads
 * @full: calls through the gate that did all of Linux's entry work
 * @bypass: calls through the gate that skipped it
 * @bypass_exit_work: of those, the calls that found work to do on leaving
 * @tcp_send: shortcut calls that went straight to tcp_sendmsg()
 * @tcp_recv: shortcut calls that went straight to tcp_recvmsg()
 * @udp_send: shortcut calls that went straight to UDP's sendmsg
 * @udp_recv: shortcut calls that went straight to UDP's recvmsg
 * @fallback: shortcut calls whose descriptor needed the ordinary path
 * @leaf: calls that a leaf answered on the application's stack
 * @ret: interrupts and faults that returned without IRET
 * @deferred: reschedules that a run-to-completion section put off
 * @overruns: sections that outlasted their budget
 * @batched: packets that were sent as part of a batch
 * @requests: segments that went from a driver straight to TCP
 * @replies: segments that went from TCP straight to a driver
 * @notified: times that the end of a batch notified the device
 * @predicted: requests that TCP took by the short way
 * @fast_reads: reads that took a whole request, or found none, by the short way
 * @fast_sends: sends that TCP took by the short way
 * @fast_files: calls of sendfile() that needed no pipe
 * @polled: frames that a busy thread received itself, with no interrupt
 * @fast_faults: first writes to anonymous pages that took the short way
 * @fast_frames: replies that went from TCP to virtio-net's ring in one step
 */
struct ukl_counters {
	unsigned long full;
	unsigned long bypass;
	unsigned long bypass_exit_work;
	unsigned long tcp_send;
	unsigned long tcp_recv;
	unsigned long udp_send;
	unsigned long udp_recv;
	unsigned long fallback;
	unsigned long leaf;
	unsigned long ret;
	unsigned long deferred;
	unsigned long overruns;
	unsigned long batched;
	unsigned long requests;
	unsigned long replies;
	unsigned long notified;
	unsigned long predicted;
	unsigned long fast_reads;
	unsigned long fast_sends;
	unsigned long fast_files;
	unsigned long polled;
	unsigned long fast_faults;
	unsigned long fast_frames;
};

/*
 * The entry points. Pointers are the application's, and are checked as a
 * system call checks them. A failure is a negative errno.
 */

/* Returns the mode that the image was linked for. */
long __ukl_mode(void);

/* Copies up to @size bytes of the counters to @counters. */
long __ukl_counters(void *counters, unsigned long size);

/* Changes this thread's bypass setting, and returns the old one. */
long __ukl_set_bypass(long setting);

/* Begins a run-to-completion section. Returns its token, or 0 inside another. */
long __ukl_section_begin(unsigned long budget_ns);
long __ukl_section_end(unsigned long token);

/* Turns this thread's batching of sends on or off, and returns the old setting. */
long __ukl_set_batching(long on);

/*
 * Map new memory that never faults, and return its address. After fork, a child
 * shares the first kind, and has its own copy of the second.
 */
long __ukl_map_pinned(unsigned long size);
long __ukl_map_pinned_private(unsigned long size);

/* Stand in for sendto() and recvfrom() without an address. */
long __ukl_tcp_send(int fd, const void *buf, unsigned long len, unsigned int flags);
long __ukl_tcp_recv(int fd, void *buf, unsigned long len, unsigned int flags);

/* Stand in for sendmsg() and recvmsg(). @msg is a struct msghdr. */
long __ukl_tcp_sendmsg(int fd, const void *msg, unsigned int flags);
long __ukl_tcp_recvmsg(int fd, void *msg, unsigned int flags);

/* Stand in for sendto() and recvfrom(). */
long __ukl_udp_send(int fd, const void *buf, unsigned long len, unsigned int flags,
		    const void *to, int to_len);
long __ukl_udp_recv(int fd, void *buf, unsigned long len, unsigned int flags,
		    void *from, int *from_len);

#endif /* _UAPI_LINUX_UKL_H */
