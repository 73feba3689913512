// SPDX-License-Identifier: GPL-2.0
/*
 * The mode and the options. They are data, which the host side writes into
 * vmlinux when it links the application in, so one kernel serves every mode.
 */
#include <linux/cache.h>

#include "mode.h"

/* The link writes here, so the compiler must not assume the initial values. */
__visible struct ukl_image __ukl_image __ro_after_init = { .version = UKL_IMAGE_VERSION };

/* entry/boot.c sets this. */
bool __ukl_direct __ro_after_init;

/*
 * Returns the UKL_MODE_ value that the image was linked for.
 *
 * Context: Any context.
 */
long __ukl_mode(void)
{
	return __ukl_image.mode;
}
