/* epoll's timeouts, when an earlier wait has left the instance's alarm set. */
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "case.h"

/* Longer than a case may take, so a wait that lasted this long would fail it. */
#define AN_HOUR_MS 3600000

static int epoll, event_fd, request_fd;

/* Whether there is a file at `path`, with `text` in it. */
static bool mentions(const char *path, const char *text)
{
	FILE *file = fopen(path, "r");
	bool is_found = false;
	char line[256];

	if (!file)
		return false;
	while (fgets(line, sizeof(line), file))
		is_found |= strstr(line, text) != NULL;
	fclose(file);
	return is_found;
}

/* Whether any epoll instance has its alarm set. */
static bool is_alarm_set(void)
{
	return mentions("/proc/timer_list", "ring_alarm");
}

/* Answers each request with an event. */
static void *send_events(void *unused)
{
	eventfd_t request;

	while (!eventfd_read(request_fd, &request))
		CHECK(!eventfd_write(event_fd, 1));
	return NULL;
}

static int wait_once(int timeout_ms)
{
	struct epoll_event event;

	return epoll_wait(epoll, &event, 1, timeout_ms);
}

static void sleep_briefly(int timeout_ms)
{
	eventfd_t unused;

	CHECK(!eventfd_write(request_fd, 1));
	CHECK(wait_once(timeout_ms) >= 0);
	CHECK(!eventfd_read(event_fd, &unused));
}

/* Makes the instance. In shortcut mode, its alarm is then set to ring after `timeout_ms`. */
static void leave_alarm_set(int timeout_ms)
{
	/* ukl_mode() would not know the mode of a rewritten executable. */
	const bool has_alarm = mentions("/proc/ukl", "shortcut");
	int tries_left = 1000;

	pin_to_cpu(0);
	epoll = epoll_create1(0);
	event_fd = eventfd(0, 0);
	request_fd = eventfd(0, 0);
	start_thread(send_events, NULL);
	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, event_fd, &(struct epoll_event){ .events = EPOLLIN }));

	/* The other thread then runs only while this one sleeps. */
	CHECK(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }));
	/* A tick during the sleep stops the alarm. */
	do {
		CHECK(tries_left--);
		sleep_briefly(timeout_ms);
	} while (is_alarm_set() != has_alarm);
	CHECK(!sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }));
}

static void *time_out(void *milliseconds)
{
	const long timeout_ms = (long)milliseconds;
	const long start = now();

	CHECK(wait_once(timeout_ms) == 0);
	CHECK(now() - start >= timeout_ms * MILLISECOND);
	return NULL;
}

CASE(an_epoll_timeout_is_not_put_off_by_a_longer_one_before_it)
{
	leave_alarm_set(AN_HOUR_MS);
	time_out((void *)1);
	time_out((void *)50);
	time_out((void *)50);
}

CASE(an_epoll_timeout_is_not_cut_short_by_a_shorter_one_before_it)
{
	leave_alarm_set(200);
	time_out((void *)400);
}

CASE(threads_that_share_an_epoll_time_out_each_at_its_own_time)
{
	pthread_t first, second;

	leave_alarm_set(AN_HOUR_MS);
	first = start_thread(time_out, (void *)300);
	second = start_thread(time_out, (void *)50);
	time_out((void *)150);
	join(first);
	join(second);
}

CASE(a_signal_and_not_an_old_timeout_ends_an_endless_epoll_wait)
{
	leave_alarm_set(200);
	on_signal(SIGALRM, do_nothing, SA_RESTART);
	tick_every(400000);
	FAILS_WITH(wait_once(-1), EINTR);
	FAILS_WITH(wait_once(AN_HOUR_MS), EINTR);
}

CASE(closing_an_epoll_leaves_no_timer)
{
	leave_alarm_set(AN_HOUR_MS);
	CHECK(!close(epoll));
	CHECK(!is_alarm_set());
}
