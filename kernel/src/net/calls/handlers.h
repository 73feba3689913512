/* SPDX-License-Identifier: GPL-2.0 */
/* The handlers that replace Linux's in the bypass table, in shortcut mode. */
#ifndef _X86_UKL_HANDLERS_H
#define _X86_UKL_HANDLERS_H

struct pt_regs;

/* io.c */
long __ukl_sys_read(const struct pt_regs *regs);
long __ukl_sys_write(const struct pt_regs *regs);
long __ukl_sys_sendto(const struct pt_regs *regs);
long __ukl_sys_recvfrom(const struct pt_regs *regs);

/* vectors.c */
long __ukl_sys_readv(const struct pt_regs *regs);
long __ukl_sys_writev(const struct pt_regs *regs);
long __ukl_sys_sendmsg(const struct pt_regs *regs);
long __ukl_sys_recvmsg(const struct pt_regs *regs);

/* sendfile.c */
long __ukl_sys_sendfile(const struct pt_regs *regs);

/* ../busy.c */
long __ukl_sys_epoll_wait(const struct pt_regs *regs);
long __ukl_sys_epoll_pwait(const struct pt_regs *regs);
long __ukl_sys_epoll_pwait2(const struct pt_regs *regs);

#endif /* _X86_UKL_HANDLERS_H */
