/* Others that hear of a connection's input, beside the event loop's epoll instance. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "puppet.h"

static int second_epoll = -1;

static sigset_t only_sigio(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	return signals;
}

/* FD: adds it to a second epoll instance. */
COMMAND(watch_twice)
{
	if (second_epoll < 0)
		second_epoll = MUST(epoll_create1(0));
	MUST(epoll_ctl(second_epoll, EPOLL_CTL_ADD, arguments[0],
		       &(struct epoll_event){ .events = EPOLLIN | EPOLLET }));
}

/* How many events the second epoll instance has, which are then taken. */
COMMAND(take_second_events)
{
	struct epoll_event event;

	answer(epoll_wait(second_epoll, &event, 1, 0));
}

/* FD: has its input raise SIGIO, which stays pending. */
COMMAND(ask_for_sigio)
{
	const sigset_t signals = only_sigio();
	const int fd = arguments[0];

	MUST(sigprocmask(SIG_BLOCK, &signals, NULL));
	MUST(fcntl(fd, F_SETOWN, getpid()));
	MUST(fcntl(fd, F_SETFL, MUST(fcntl(fd, F_GETFL)) | O_ASYNC));
}

/* The number of SIGIO if it is pending, which it then no longer is. */
COMMAND(take_sigio)
{
	const sigset_t signals = only_sigio();

	answer(sigtimedwait(&signals, NULL, &(struct timespec){ 0 }));
}
