/* SPDX-License-Identifier: GPL-2.0 OR MIT OR Apache-2.0 */
/*
 * The monitor calls, which abi/src/call.rs defines and explains, and the ioctl that carries them.
 */
#ifndef WALLET_H
#define WALLET_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define WALLET_PROTOCOL 0x57414C54
#define WALLET_VERSION 2
#define WALLET_REPLY_OFFSET 0x100
#define WALLET_MAX_BUFFER (1 << 30)
#define WALLET_MAX_RELEASED 16

enum wallet_op {
	WALLET_OP_INFO = 0,
	WALLET_OP_DONATE = 1,
	WALLET_OP_ATTEST_MONITOR = 2,
	WALLET_OP_LOAD_POLICY = 3,
	WALLET_OP_OPEN_CHANNEL = 4,
	WALLET_OP_CREATE_ZYGOTE = 5,
	WALLET_OP_FILL_ZYGOTE = 6,
	WALLET_OP_CREATE_FUNCTION = 7,
	WALLET_OP_CREATE_TRUSTLET = 8,
	WALLET_OP_INVOKE = 9,
	WALLET_OP_RUN = 10,
	WALLET_OP_ROLLBACK = 11,
	WALLET_OP_ATTEST = 12,
	WALLET_OP_DELETE = 13,
	WALLET_OP_PARK = 14,
	WALLET_OP_RELEASE = 15,
	WALLET_OP_JOURNAL = 16,
};

enum wallet_status {
	WALLET_STATUS_DONE = 0,
	WALLET_STATUS_AGAIN = 1,
	WALLET_STATUS_SLEEP = 2,
	WALLET_STATUS_NEED_CHUNK = 3,
	WALLET_STATUS_NEED_MEMORY = 4,
	WALLET_STATUS_NEED_BUFFER = 5,
	WALLET_STATUS_IO = 6,
	WALLET_STATUS_INVALID = 16,
	WALLET_STATUS_REFUSED = 17,
	WALLET_STATUS_NO_SUCH_HANDLE = 18,
	WALLET_STATUS_BUSY = 19,
	WALLET_STATUS_FAILED = 20,
};

enum wallet_cause {
	WALLET_CAUSE_OTHER = 0,
	WALLET_CAUSE_UNKNOWN_APP = 1,
	WALLET_CAUSE_UNKNOWN_CHANNEL = 2,
	WALLET_CAUSE_HANDLE_IN_USE = 3,
	WALLET_CAUSE_HEAP_FULL = 4,
	WALLET_CAUSE_TOO_MANY_HANDLES = 5,
	WALLET_CAUSE_APP_MEMORY_FULL = 6,
	WALLET_CAUSE_TOO_MANY_REQUESTS = 7,
	WALLET_CAUSE_STALE = 8,
	WALLET_CAUSE_CALLER = 9,
	WALLET_CAUSE_REPLAYED = 10,
};

struct wallet_buffer {
	__u64 pages;
	__u64 offset;
	__u64 length;
};

struct wallet_clock {
	__u64 unix_ns;
	__u64 tsc;
	__u64 tsc_khz;
};

struct wallet_call {
	__u32 version;
	__u32 op;
	__u64 handle;
	__u64 argument;
	struct wallet_buffer input;
	struct wallet_buffer output;
	struct wallet_clock clock;
};

struct wallet_reply {
	__u32 status;
	__u32 resume;
	__u64 value;
	__u64 written;
	__u32 stage;
	__u32 link;
	__u8 message[216];
	__u32 record;
	__u32 cause;
};

/*
 * A call as a process makes it: with its own addresses, and any op but WALLET_OP_DONATE.
 *
 * The driver goes on by itself after "again" and "need memory". The process sees the first only
 * when a signal is pending or a second has passed, and the other only when the guest has no more
 * to give. reply.resume is set if any step on the way set it. WALLET_OP_RELEASE takes no buffer:
 * the driver repeats it, frees what comes back, and gives the number of bytes in reply.value.
 */
struct wallet_request {
	__u32 version;
	__u32 op;
	__u64 handle;
	__u64 argument;
	__u64 input;
	__u64 input_length;
	__u64 output;
	__u64 output_length;
	struct wallet_reply reply;
};

#define WALLET_IOCTL_CALL _IOWR('W', 0xA0, struct wallet_request)

#endif
