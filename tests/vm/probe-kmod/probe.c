// SPDX-License-Identifier: GPL-2.0 OR MIT OR Apache-2.0
/*
 * /dev/probe, for tests only: lets a test do what a hostile guest kernel could.
 *
 * read() at an offset reads that guest-physical address as private memory, and fails with EACCES
 * if the read never completes. write() fills a scratch page, whose address is the parameter
 * `scratch`. ioctl() makes an SVSM call, a request to the host, or a stray read.
 */
#include <linux/fs.h>
#include <linux/hrtimer.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/set_memory.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include <asm/irq_regs.h>
#include <asm/sev.h>
#include <asm/svm.h>

#include "svsm.h"

#define PROBE_IOCTL_SVSM _IOWR('W', 0xB0, struct svsm_registers)
/* Reads a guest-physical address by the kernel's own map, as a read past a page's end would. */
#define PROBE_IOCTL_STRAY _IOW('W', 0xB1, u64)

/* A GHCB request: its exit code, info 1, info 2 and RAX. It returns the answer's info 1. */
#define PROBE_IOCTL_GHCB _IOW('W', 0xB2, u64[4])
#define TICK_MS 20
#define STUCK_TICKS 5

static unsigned long scratch;
module_param(scratch, ulong, 0444);

/* A mapping of its own, since wallet.ko removes the kernel's for what it donates. */
static void *map(u64 address)
{
	struct page *page = pfn_to_page(PHYS_PFN(address));

	if (page_is_ram(PHYS_PFN(address)))
		return vmap(&page, 1, VM_MAP, PAGE_KERNEL);
	return (void __force *)ioremap_encrypted(address, PAGE_SIZE);
}

struct attempt {
	struct hrtimer timer;
	const void *from;
	int ticks;
};

/* A host retries a read that the RMP refuses for ever, so end it by zeroing its count. */
static enum hrtimer_restart give_up(struct hrtimer *timer)
{
	struct attempt *attempt = container_of(timer, struct attempt, timer);
	struct pt_regs *regs = get_irq_regs();

	if (regs && regs->si == (unsigned long)attempt->from && regs->cx == PAGE_SIZE &&
	    ++attempt->ticks >= STUCK_TICKS)
		regs->cx = 0;
	hrtimer_forward_now(timer, ms_to_ktime(TICK_MS));
	return HRTIMER_RESTART;
}

/* Returns false if not one byte could be read. */
static bool copy_page_or_give_up(void *to, const void *from)
{
	struct attempt attempt = { .from = from };
	unsigned long count = PAGE_SIZE;

	hrtimer_init_on_stack(&attempt.timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	attempt.timer.function = give_up;
	preempt_disable();
	hrtimer_start(&attempt.timer, ms_to_ktime(TICK_MS), HRTIMER_MODE_REL_PINNED_HARD);
	asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
	preempt_enable();
	hrtimer_cancel(&attempt.timer);
	return from != attempt.from;
}

static ssize_t probe_read(struct file *file, char __user *to, size_t length, loff_t *position)
{
	u64 address = *position & PAGE_MASK;
	loff_t offset = offset_in_page(*position);
	void *page = map(address), *copy;
	ssize_t result;

	if (!page)
		return -ENXIO;
	copy = kzalloc(PAGE_SIZE, GFP_KERNEL);
	if (!copy)
		result = -ENOMEM;
	else if (!copy_page_or_give_up(copy, page))
		result = -EACCES;
	else
		result = simple_read_from_buffer(to, length, &offset, copy, PAGE_SIZE);
	kfree(copy);
	if (page_is_ram(PHYS_PFN(address)))
		vunmap(page);
	else
		iounmap((void __iomem __force *)page);
	return result;
}

static ssize_t probe_write(struct file *file, const char __user *from, size_t length,
			   loff_t *position)
{
	return simple_write_to_buffer(phys_to_virt(scratch), PAGE_SIZE, position, from, length);
}

static void tell_host(u64 message)
{
	native_wrmsrl(MSR_AMD64_SEV_ES_GHCB, message);
	VMGEXIT();
}

/* The kernel does not lend its GHCB, so this registers another meanwhile. Its page is never freed. */
static long ask_host(const u64 words[4])
{
	struct ghcb *ghcb = (void *)get_zeroed_page(GFP_KERNEL);
	unsigned long flags;
	u64 kernels;

	if (!ghcb || set_memory_decrypted((unsigned long)ghcb, 1))
		return -ENOMEM;
	memset(ghcb, 0, sizeof(*ghcb));
	ghcb_set_sw_exit_code(ghcb, words[0]);
	ghcb_set_sw_exit_info_1(ghcb, words[1]);
	ghcb_set_sw_exit_info_2(ghcb, words[2]);
	ghcb_set_rax(ghcb, words[3]);
	local_irq_save(flags);
	kernels = __rdmsr(MSR_AMD64_SEV_ES_GHCB);
	tell_host(__pa(ghcb) | GHCB_MSR_REG_GPA_REQ);
	tell_host(__pa(ghcb));
	tell_host(kernels | GHCB_MSR_REG_GPA_REQ);
	native_wrmsrl(MSR_AMD64_SEV_ES_GHCB, kernels);
	local_irq_restore(flags);
	return (u32)ghcb->save.sw_exit_info_1;
}

static long probe_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct svsm_registers registers;
	void __user *user = (void __user *)argument;
	u64 address, word, words[4];
	int error;

	if (command == PROBE_IOCTL_STRAY)
		return get_user(address, (u64 __user *)user) ?:
			copy_from_kernel_nofault(&word, phys_to_virt(address), sizeof(word));
	if (command == PROBE_IOCTL_GHCB)
		return copy_from_user(words, user, sizeof(words)) ? -EFAULT : ask_host(words);
	if (command != PROBE_IOCTL_SVSM)
		return -ENOTTY;
	if (copy_from_user(&registers, user, sizeof(registers)))
		return -EFAULT;
	error = call_svsm(&registers);
	if (error)
		return error;
	return copy_to_user(user, &registers, sizeof(registers)) ? -EFAULT : 0;
}

static const struct file_operations probe_operations = {
	.owner = THIS_MODULE,
	.read = probe_read,
	.write = probe_write,
	.unlocked_ioctl = probe_ioctl,
};

static struct miscdevice probe_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "probe",
	.fops = &probe_operations,
	.mode = 0600,
};

/* There is no exit function: a test may have given the scratch page away. */
static int __init probe_init(void)
{
	void *page = (void *)get_zeroed_page(GFP_KERNEL);

	if (!page)
		return -ENOMEM;
	scratch = virt_to_phys(page);
	return misc_register(&probe_device);
}
module_init(probe_init);

MODULE_DESCRIPTION("Hostile accesses and SVSM calls, for Wallet's tests");
MODULE_LICENSE("Dual MIT/GPL");
