/*
 * Preloaded into QEMU. libslirp listens on a forwarded port with a backlog of 1, which no option
 * changes, and past it Linux drops or resets connections that their callers take for open.
 */
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int listen(int socket, int backlog)
{
	struct rlimit files;

	/* QEMU accepts every connection at once, and each takes a descriptor. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max < 16384 ? files.rlim_max : 16384;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	/* The services that QEMU starts later do not get the descriptor that this names. */
	unsetenv("LD_PRELOAD");
	return syscall(SYS_listen, socket, SOMAXCONN);
}
