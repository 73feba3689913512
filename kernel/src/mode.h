/* SPDX-License-Identifier: GPL-2.0 */
/* The settings that every folder reads. None of them changes after boot. */
#ifndef _X86_UKL_MODE_H
#define _X86_UKL_MODE_H

#include <linux/types.h>
#include <linux/ukl.h>

/* The mode and options that the application was linked for, and where its files are. */
extern struct ukl_image __ukl_image;

/*
 * Whether the mode is shortcut. The gate then calls the function that comes
 * with a system call's number, and the network's fast paths are open.
 */
extern bool __ukl_direct;

#endif /* _X86_UKL_MODE_H */
