// SPDX-License-Identifier: GPL-2.0
/*
 * The usual page fault: the first write to a page of anonymous memory, whose page
 * table is there already. Linux works that out through three layers that allow for
 * every other kind.
 */
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/oom.h>
#include <linux/perf_event.h>
#include <linux/rmap.h>
#include <linux/swap.h>
#include <linux/ukl.h>
#include <linux/userfaultfd_k.h>
#include <asm/trap_pf.h>

#include "../mode.h"
#include "../reviewed.h"
#include "../services/counters.h"

/* Each of these options has work of its own to do in such a fault. */
#define PLAIN_MEMORY \
	(!IS_ENABLED(CONFIG_MEMCG) && !IS_ENABLED(CONFIG_TRANSPARENT_HUGEPAGE) && \
	 !IS_ENABLED(CONFIG_LRU_GEN) && !IS_ENABLED(CONFIG_NUMA))

/*
 * Returns the entry that points to the page table for @address, or NULL if there
 * is no such table.
 *
 * Context: The caller holds the lock of the address's VMA, which is anonymous. So
 * no table on the way can be freed, and none is a huge page.
 */
static pmd_t *find_page_table(struct mm_struct *mm, unsigned long address)
{
	p4d_t *p4d = p4d_offset(pgd_offset(mm, address), address);
	pud_t *pud;
	pmd_t *pmd;

	if (p4d_none(p4dp_get(p4d)))
		return NULL;
	pud = pud_offset(p4d, address);
	if (pud_none(pudp_get(pud)))
		return NULL;
	pmd = pmd_offset(pud, address);
	return pmd_none(pmdp_get(pmd)) ? NULL : pmd;
}

/*
 * Maps the new @folio at @address, writable, and returns true. Returns false if
 * the entry is not empty, or the OOM killer has been taking the memory away.
 *
 * Context: The caller holds the lock of @vma. Takes and releases the lock of the
 * page table, which @pmd points to.
 */
static bool map_folio(struct vm_area_struct *vma, pmd_t *pmd, unsigned long address,
		      struct folio *folio)
{
	struct mm_struct *mm = vma->vm_mm;
	spinlock_t *lock = pte_lockptr(mm, pmd);
	pte_t *entry = pte_offset_kernel(pmd, address);

	guard(spinlock)(lock);
	if (!pte_none(ptep_get(entry)) || check_stable_address_space(mm))
		return false;

	inc_mm_counter(mm, MM_ANONPAGES);
	folio_add_new_anon_rmap(folio, vma, address, RMAP_EXCLUSIVE);
	folio_add_lru_vma(folio, vma);
	set_ptes(mm, address, entry,
		 pte_mkwrite(pte_mkdirty(mk_pte(&folio->page, vma->vm_page_prot)), vma), 1);
	return true;
}

/*
 * Stands in for handle_mm_fault() if the fault at @address, with @error_code, is
 * the usual one. Returns whether it has.
 *
 * Context: A ring-0 task's own fault, with IRQs on. The caller holds the lock of
 * @vma, and has checked that the access is allowed. May sleep.
 */
bool __ukl_first_write(struct vm_area_struct *vma, unsigned long address, unsigned long error_code,
		       struct pt_regs *regs)
{
	struct folio *folio;
	pmd_t *pmd;

	if (!PLAIN_MEMORY || !UKL_REVIEWED_FAST_FAULT || !__ukl_direct ||
	    error_code != (X86_PF_USER | X86_PF_WRITE) || !vma_is_anonymous(vma) || !vma->anon_vma ||
	    vma->vm_flags & (VM_SHARED | VM_SHADOW_STACK | VM_DROPPABLE) || userfaultfd_armed(vma))
		return false;

	/* An entry that is not empty is for a page that is swapped out, or is moving. */
	pmd = find_page_table(vma->vm_mm, address);
	if (!pmd || !pte_none(ptep_get(pte_offset_kernel(pmd, address))))
		return false;

	__set_current_state(TASK_RUNNING);
	folio = vma_alloc_zeroed_movable_folio(vma, address & PAGE_MASK);
	if (!folio)
		return false;
	__folio_mark_uptodate(folio);
	if (!map_folio(vma, pmd, address & PAGE_MASK, folio)) {
		folio_put(folio);
		return false;
	}

	__ukl_count(fast_faults);
	count_vm_event(PGFAULT);
	current->min_flt++;
	perf_sw_event(PERF_COUNT_SW_PAGE_FAULTS_MIN, 1, regs, address);
	return true;
}
