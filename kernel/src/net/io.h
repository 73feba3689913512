/* SPDX-License-Identifier: GPL-2.0 */
/* The handlers that replace Linux's in the bypass table, in shortcut mode. */
#ifndef _X86_UKL_IO_H
#define _X86_UKL_IO_H

struct pt_regs;

long __ukl_sys_read(const struct pt_regs *regs);
long __ukl_sys_write(const struct pt_regs *regs);
long __ukl_sys_sendto(const struct pt_regs *regs);
long __ukl_sys_recvfrom(const struct pt_regs *regs);

#endif /* _X86_UKL_IO_H */
