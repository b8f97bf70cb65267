// SPDX-License-Identifier: GPL-2.0 OR MIT OR Apache-2.0
/*
 * /dev/wallet: carries monitor calls from a process to the monitor.
 *
 * Nothing here is trusted: the monitor checks every call again. The checks below protect the
 * guest's kernel from its own processes.
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/oom.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/stat.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/uaccess.h>
#include <linux/xarray.h>
#include <asm/set_memory.h>
#include <asm/tlbflush.h>
#include <asm/tsc.h>

#include "svsm.h"
#include "wallet.h"

#define BLOCK_BYTES SZ_2M
/* A process that has its CPU to itself gets longer slices, and so needs fewer VMPL switches. */
#define FIRST_SLICE_US 10000
#define LONGEST_SLICE_US 40000
/* A call that runs a process returns this often, so that its caller can let another have a turn. */
#define TURN_MS 50
/* What stays free in the pool when a file is closed. */
#define KEPT_AT_CLOSE SZ_64M

static unsigned int reserve_mib = 256;
module_param(reserve_mib, uint, 0644);
MODULE_PARM_DESC(reserve_mib, "Available memory, in MiB, that is never donated to the monitor");

/* A process's buffer, held in place while the monitor may use it. */
struct pinned {
	struct wallet_buffer buffer;
	struct page **pages;
	u64 *addresses;
	int count;
	bool writable;
};

static void unpin(struct pinned *pinned)
{
	unpin_user_pages_dirty_lock(pinned->pages, pinned->count, pinned->writable);
	kvfree(pinned->pages);
	kfree(pinned->addresses);
}

/* The caller unpins, whether or not this succeeds. */
static int pin(struct pinned *pinned, u64 address, u64 length)
{
	int wanted, got, i;

	if (!length)
		return 0;
	if (length > WALLET_MAX_BUFFER)
		return -E2BIG;
	wanted = DIV_ROUND_UP(offset_in_page(address) + length, PAGE_SIZE);
	pinned->pages = kvmalloc_array(wanted, sizeof(*pinned->pages), GFP_KERNEL);
	/* The monitor reads this array by its physical address, so it must be in one piece. */
	pinned->addresses = kmalloc_array(wanted, sizeof(u64), GFP_KERNEL | __GFP_NOWARN);
	if (!pinned->pages || !pinned->addresses)
		return -ENOMEM;

	got = pin_user_pages_fast(address & PAGE_MASK, wanted, pinned->writable ? FOLL_WRITE : 0,
				  pinned->pages);
	if (got < 0)
		return got;
	pinned->count = got;
	if (got < wanted)
		return -EFAULT;

	for (i = 0; i < got; i++)
		pinned->addresses[i] = page_to_phys(pinned->pages[i]);
	pinned->buffer = (struct wallet_buffer){
		.pages = virt_to_phys(pinned->addresses),
		.offset = offset_in_page(address),
		.length = length,
	};
	return 0;
}

/* Enters the monitor once. */
static int call_once(struct wallet_call *call, struct wallet_reply *reply)
{
	/* Also for a process that is being killed for memory, whose zygotes must still be deleted. */
	gfp_t insist = current->flags & PF_MEMALLOC ? 0 : __GFP_NOFAIL;
	void *page = (void *)__get_free_page(GFP_KERNEL | insist);
	struct svsm_registers registers = { .rax = (u64)WALLET_PROTOCOL << 32 };
	int error;

	if (!page)
		return -ENOMEM;
	call->version = WALLET_VERSION;
	call->clock = (struct wallet_clock){
		.unix_ns = ktime_get_real_ns(),
		.tsc = rdtsc(),
		.tsc_khz = tsc_khz,
	};
	memcpy(page, call, sizeof(*call));
	registers.rcx = virt_to_phys(page);

	error = call_svsm(&registers);
	if (!error && (u32)registers.rax) {
		pr_err_ratelimited("the SVSM refused a monitor call: %#x\n", (u32)registers.rax);
		error = -EPROTO;
	}
	if (!error)
		memcpy(reply, page + WALLET_REPLY_OFFSET, sizeof(*reply));
	free_page((unsigned long)page);
	return error;
}

static void flush_tlb(void *unused)
{
	__flush_tlb_all();
}

/* A donated block's place in the kernel's map of all memory. */
struct hole {
	pte_t *entries;
	pte_t first;
	int count;
};

/* The holes, by their block's page frame number. */
static DEFINE_XARRAY(holes);

/*
 * Takes a block out of the kernel's map of all memory. Linux reads a few bytes past the end of a
 * page on purpose (load_unaligned_zeropad, as in every TCP checksum). It recovers from a page
 * fault there, but a read that the RMP refuses ends the VM. set_memory_np() is not exported.
 */
static int unmap_block(struct page *block)
{
	unsigned long start = (unsigned long)page_address(block);
	unsigned int level;
	struct hole *hole;
	int i;

	lookup_address(start, &level);
	/* Changing one page's caching and changing it back has Linux split the large page. */
	if (level == PG_LEVEL_1G && (set_memory_uc(start, 1) || set_memory_wb(start, 1)))
		return -ENOMEM;
	hole = kmalloc(sizeof(*hole), GFP_KERNEL);
	if (!hole)
		return -ENOMEM;
	/* One entry, or one whole table of entries that differ only in their address. */
	hole->entries = lookup_address(start, &level);
	hole->first = *hole->entries;
	hole->count = BLOCK_BYTES / page_level_size(level);
	if (xa_insert(&holes, page_to_pfn(block), hole, GFP_KERNEL)) {
		kfree(hole);
		return -ENOMEM;
	}
	for (i = 0; i < hole->count; i++)
		native_set_pte(hole->entries + i, native_make_pte(0));
	on_each_cpu(flush_tlb, NULL, 1);
	return 0;
}

/* Maps and frees a block that the monitor has given back, if it was this driver that gave it. */
static void free_block(u64 address)
{
	struct hole *hole = xa_erase(&holes, PHYS_PFN(address));
	int i;

	if (!hole)
		return;
	for (i = 0; i < hole->count; i++)
		native_set_pte(hole->entries + i,
			       native_make_pte(native_pte_val(hole->first) + i * PAGE_SIZE));
	kfree(hole);
	__free_pages(pfn_to_page(PHYS_PFN(address)), get_order(BLOCK_BYTES));
	module_put(THIS_MODULE);
}

static bool donate_block(void)
{
	struct wallet_call call = { .op = WALLET_OP_DONATE };
	struct wallet_reply reply = {};
	struct page *block;
	int error;

	if (si_mem_available() * PAGE_SIZE < (u64)reserve_mib * SZ_1M + BLOCK_BYTES)
		return false;
	/* Most memory is in the movable zone. Linux only passes over a block that it cannot move. */
	block = alloc_pages(GFP_HIGHUSER_MOVABLE | __GFP_RETRY_MAYFAIL | __GFP_NOWARN,
			    get_order(BLOCK_BYTES));
	if (!block)
		return false;
	if (unmap_block(block)) {
		__free_pages(block, get_order(BLOCK_BYTES));
		return false;
	}
	/* Only this module knows how to map it again. */
	__module_get(THIS_MODULE);

	call.argument = page_to_phys(block);
	error = call_once(&call, &reply);
	if (!error && reply.status == WALLET_STATUS_DONE)
		return true;
	/* The block is not freed: the monitor may have taken part of it, and a touch is fatal. */
	pr_err_ratelimited("the block at %#llx was not taken (%d): %.*s\n", call.argument, error,
			   (int)sizeof(reply.message), reply.message);
	return false;
}

/* Takes back what the pool can spare beyond `keep` free bytes, and returns how much that was. */
static u64 release(u64 keep)
{
	/* The list of the buffer's pages, which is this page alone, and then the buffer. */
	u64 *page = (u64 *)__get_free_page(GFP_KERNEL), bytes = 0;
	struct wallet_call call = { .op = WALLET_OP_RELEASE, .argument = keep };
	struct wallet_reply reply;
	int i;

	if (!page)
		return 0;
	page[0] = virt_to_phys(page);
	call.output = (struct wallet_buffer){
		.pages = page[0],
		.offset = sizeof(u64),
		.length = WALLET_MAX_RELEASED * sizeof(u64),
	};
	while (!call_once(&call, &reply) && reply.status == WALLET_STATUS_DONE && reply.written) {
		for (i = 0; i < reply.written / sizeof(u64); i++, bytes += BLOCK_BYTES)
			free_block(page[1 + i]);
		cond_resched();
	}
	free_page((unsigned long)page);
	return bytes;
}

/* Returns whether the pool has grown. */
static bool donate(u64 shortfall)
{
	u64 given = 0;

	/* Make no donation that cannot be enough. */
	if (shortfall / PAGE_SIZE + (u64)reserve_mib * SZ_1M / PAGE_SIZE > si_mem_available())
		return false;
	while (given < shortfall && donate_block()) {
		given += BLOCK_BYTES;
		cond_resched();
	}
	return given;
}

/* Goes on with a call until it ends or needs something that only the process can do. */
static int drive(struct wallet_call *call, struct wallet_reply *reply, bool interruptible)
{
	unsigned long until = jiffies + msecs_to_jiffies(TURN_MS);
	u64 slice = FIRST_SLICE_US;
	bool resumed = false, any_slice = !call->argument;

	if (any_slice && call->op == WALLET_OP_RUN && single_task_running())
		call->argument = slice = LONGEST_SLICE_US;
	for (;;) {
		int error = call_once(call, reply);

		if (error)
			return error;
		resumed |= reply->resume;
		reply->resume = resumed;

		if (reply->status == WALLET_STATUS_NEED_MEMORY) {
			if (!donate(reply->value))
				return 0;
			reply->status = WALLET_STATUS_AGAIN;
		}
		if (reply->status != WALLET_STATUS_AGAIN)
			return 0;
		/* Not -EINTR: a restarted ioctl would send a request that was taken once more. */
		if (interruptible && (signal_pending(current) || (resumed && time_after(jiffies, until))))
			return 0;
		if (resumed) {
			call->op = WALLET_OP_RUN;
			call->input = (struct wallet_buffer){};
			slice = single_task_running() ? min_t(u64, 2 * slice, LONGEST_SLICE_US) :
							FIRST_SLICE_US;
			if (any_slice)
				call->argument = slice;
		}
		cond_resched();
	}
}

static void delete_zygote(u64 handle)
{
	struct wallet_call call = { .op = WALLET_OP_DELETE, .handle = handle };
	struct wallet_reply reply;

	if (drive(&call, &reply, false) ||
	    (reply.status != WALLET_STATUS_DONE && reply.status != WALLET_STATUS_NO_SUCH_HANDLE))
		pr_warn("zygote %llu could not be deleted\n", handle);
}

/* A file remembers only its zygotes: all its other handles descend from them. */
static int remember(struct xarray *zygotes, const struct wallet_request *request)
{
	int error = 0;

	if (request->reply.status != WALLET_STATUS_DONE)
		return 0;
	if (request->op == WALLET_OP_DELETE)
		xa_erase(zygotes, request->handle);
	if (request->op == WALLET_OP_CREATE_ZYGOTE)
		error = xa_insert(zygotes, request->reply.value, xa_mk_value(0), GFP_KERNEL);
	if (error)
		delete_zygote(request->reply.value);
	return error;
}

static long wallet_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct wallet_request __user *user = (void __user *)argument;
	struct pinned input = {}, output = { .writable = true };
	struct wallet_request request;
	int error;

	if (command != WALLET_IOCTL_CALL)
		return -ENOTTY;
	if (copy_from_user(&request, user, sizeof(request)))
		return -EFAULT;
	if (request.version != WALLET_VERSION)
		return -EINVAL;
	/* It takes a physical address, so it would let a process give away the kernel. */
	if (request.op == WALLET_OP_DONATE)
		return -EPERM;
	if (request.op == WALLET_OP_RELEASE) {
		request.reply = (struct wallet_reply){ .value = release(request.argument) };
		return copy_to_user(&user->reply, &request.reply, sizeof(request.reply)) ? -EFAULT : 0;
	}

	error = pin(&input, request.input, request.input_length);
	if (!error)
		error = pin(&output, request.output, request.output_length);
	if (!error) {
		struct wallet_call call = {
			.op = request.op,
			.handle = request.handle,
			.argument = request.argument,
			.input = input.buffer,
			.output = output.buffer,
		};

		error = drive(&call, &request.reply, true);
	}
	unpin(&output);
	unpin(&input);

	if (!error)
		error = remember(file->private_data, &request);
	if (!error && copy_to_user(&user->reply, &request.reply, sizeof(request.reply)))
		error = -EFAULT;
	return error;
}

static int wallet_open(struct inode *inode, struct file *file)
{
	struct xarray *zygotes = kmalloc(sizeof(*zygotes), GFP_KERNEL);

	if (!zygotes)
		return -ENOMEM;
	xa_init(zygotes);
	file->private_data = zygotes;
	return 0;
}

static int wallet_release(struct inode *inode, struct file *file)
{
	struct xarray *zygotes = file->private_data;
	unsigned long handle;
	void *entry;

	xa_for_each(zygotes, handle, entry)
		delete_zygote(handle);
	xa_destroy(zygotes);
	kfree(zygotes);
	release(KEPT_AT_CLOSE);
	return 0;
}

static const struct file_operations wallet_operations = {
	.owner = THIS_MODULE,
	.open = wallet_open,
	.release = wallet_release,
	.unlocked_ioctl = wallet_ioctl,
};

static struct miscdevice wallet_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "wallet",
	.fops = &wallet_operations,
	.mode = 0600,
};

/* Before Linux kills a process for memory, it gets what the pool is not using. */
static int on_out_of_memory(struct notifier_block *block, unsigned long unused, void *freed)
{
	/* The calls need a page or two, which must come from the reserves. */
	unsigned int flags = memalloc_noreclaim_save();

	*(unsigned long *)freed += release(0) / PAGE_SIZE;
	memalloc_noreclaim_restore(flags);
	return NOTIFY_OK;
}

static struct notifier_block last_resort = { .notifier_call = on_out_of_memory };

static int __init wallet_init(void)
{
	int error = misc_register(&wallet_device);

	if (!error)
		register_oom_notifier(&last_resort);
	return error;
}

static void __exit wallet_exit(void)
{
	unregister_oom_notifier(&last_resort);
	misc_deregister(&wallet_device);
}

module_init(wallet_init);
module_exit(wallet_exit);

MODULE_DESCRIPTION("Calls to the Wallet monitor");
MODULE_LICENSE("Dual MIT/GPL");
