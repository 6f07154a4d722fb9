// The tasks of pausing.py: `grower WAY MIB GROWERS`. They meet in the file `board`, so that all grow at once.
// A task exits with 1 if a system call fails or its memory is not as it left it, and so does a bystander that has
// been stopped.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, SMALL_READ = 256 << 10, QUIET_MS = 15 };

static struct { atomic_long arrived, progress; } *board;
static char *memory;
static long size;

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void touch(long from, long to) {
    for (long at = from; at < to; at += PAGE) {
        memory[at] = 1;
        if (at % SMALL_READ == 0) board->progress++;
    }
}

static void *touch_second_half(void *unused) {
    touch(size / 2, size);
    return unused;
}

static void read_in(long each) {
    int file = open("data", O_RDONLY);
    for (long at = 0; at < size; at += each) {
        require(read(file, memory + at, each) == each, "read");
        board->progress++;
    }
}

static void on_continue(int number) { _exit(number != 0); }

// The bystander stays until the others have ended or are all paused. A later attempt of a task waits for no one.
int main(int count, char **words) {
    require(count == 4, "arguments");
    const char *way = words[1];
    size = atol(words[2]) << 20;
    board = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open("board", O_RDWR), 0);
    memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(board != MAP_FAILED && memory != MAP_FAILED, "mmap");
    if (!strcmp(way, "bystander")) {
        signal(SIGCONT, on_continue);
        touch(0, size);
    }
    for (board->arrived++; board->arrived <= atol(words[3]);) require(usleep(500) == 0, "usleep");

    if (!strcmp(way, "faults")) {
        touch(0, size);
    } else if (!strcmp(way, "threads")) {
        pthread_t other;
        require(pthread_create(&other, 0, touch_second_half, 0) == 0, "pthread_create");
        touch(0, size / 2);
        pthread_join(other, 0);
    } else if (!strcmp(way, "reads")) {
        read_in(SMALL_READ);
    } else if (!strcmp(way, "read")) {
        read_in(size);
    } else {
        for (long seen = -1; seen != board->progress;) {
            seen = board->progress;
            require(usleep(QUIET_MS * 1000) == 0, "usleep");
        }
    }
    for (long at = 0; at < size; at += PAGE) require(memory[at] == 1, "memory");
}
