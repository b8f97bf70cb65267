// SPDX-License-Identifier: GPL-2.0 OR MIT OR Apache-2.0
/*
 * /dev/probe, for tests only: lets a test do what a hostile guest kernel could.
 *
 * read() at an offset reads that guest-physical address, as private memory. write() fills a
 * scratch page, whose address is the parameter `scratch`. ioctl() makes an SVSM call with a
 * struct svsm_registers.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "svsm.h"

#define PROBE_IOCTL_SVSM _IOWR('W', 0xB0, struct svsm_registers)

static unsigned long scratch;
module_param(scratch, ulong, 0444);

static ssize_t probe_read(struct file *file, char __user *to, size_t length, loff_t *position)
{
	u64 address = *position & PAGE_MASK;
	bool ram = page_is_ram(PHYS_PFN(address));
	void *page = ram ? phys_to_virt(address) : (void __force *)ioremap_encrypted(address, PAGE_SIZE);
	loff_t offset = offset_in_page(*position);
	ssize_t result;
	void *copy;

	if (!page)
		return -ENXIO;
	/* Copied first, so that the kernel itself makes the access and hardening does not object. */
	copy = kmemdup(page, PAGE_SIZE, GFP_KERNEL);
	result = copy ? simple_read_from_buffer(to, length, &offset, copy, PAGE_SIZE) : -ENOMEM;
	kfree(copy);
	if (!ram)
		iounmap((void __iomem __force *)page);
	return result;
}

static ssize_t probe_write(struct file *file, const char __user *from, size_t length,
			   loff_t *position)
{
	return simple_write_to_buffer(phys_to_virt(scratch), PAGE_SIZE, position, from, length);
}

static long probe_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct svsm_registers registers;
	void __user *user = (void __user *)argument;
	int error;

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
