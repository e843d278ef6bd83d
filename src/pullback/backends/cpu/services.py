"""What compiled programs call: the thread pool, the look for Ctrl-C, progress, and the way into Python.

Workers are plain threads that never run Python. Each has a cache line with its state and one with the cursor
into its share of a job. A thread that finishes its share takes from the others', so a worker that is asleep
or has lost its core delays nobody. One job runs at a time; a caller that finds the pool busy works alone.
"""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import numpy as np

from pullback.backends.cpu.native import Library, kept_codes, processor

# A call's context: whether it has failed, the calling thread, its Python functions, and the scratch areas'
# size; then the address at which a long loop counts its steps, the time of the last look for Ctrl-C and, in a
# cache line of its own, the default for that address.
CONTEXT = "%Context = type { i64, i64, ptr, i64, ptr, [8 x i64], i64, [7 x i64] }"
PROGRESS_OFFSET = 32
# What a loop announces in place of its number of steps.
UNKNOWN, ENDED = -1, -2

# The status of a program that a check stopped. With any other failure an exception is already set.
ABORTED = 2

_EXPORTS = ("pullback_parallel", "pullback_poll", "pullback_host", "pullback_announce", "pullback_worker")
_LINE_WORDS = 16
# A worker that has had no job for this many pauses, about 150 microseconds, goes to sleep.
_SPINS = 8192
# The thread that a spinning one waits for may have been put on the same core.
_SPINS_BETWEEN_YIELDS = 256
_CHUNKS_PER_THREAD = 8
# A worker that keeps the caller waiting for longer than the job took has lost its core to another process.
# The caller then works alone for this many times the wait.
_REST = 10
_TOLERATED_CYCLES = 300_000

_TEXT = """
; busy, context, kernel, list, scratch, chunk, threads, rest
%Job = type { i64, ptr, ptr, ptr, ptr, i64, i64, i64 }
%Seat = type { i64, ptr, i64, [13 x i64], i64, i64, [14 x i64] }  ; state, alarm, number, -, cursor, end
%Time = type { i64, i64 }
@pullback_job = external global %Job
@pullback_seats = external global %Seat
@pullback_watcher = external global ptr

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_get_thread_ident()
declare ptr @PyGILState_GetThisThreadState()
declare i32 @Py_IsInitialized()
declare void @PyThread_exit_thread()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

; A daemon thread may outlive the interpreter, and then ends as it would if it asked for the GIL a bit sooner.
define internal i32 @enter_python() nounwind {
  %state = call ptr @PyGILState_GetThisThreadState()
  %is.unknown = icmp eq ptr %state, null
  %running = call i32 @Py_IsInitialized()
  %has.ended = icmp eq i32 %running, 0
  %is.late = and i1 %is.unknown, %has.ended
  br i1 %is.late, label %end, label %enter
end:
  call void @PyThread_exit_thread()
  unreachable
enter:
  %lock = call i32 @PyGILState_Ensure()
  ret i32 %lock
}

define internal void @work(i64 %self) nounwind {
start:
  %job = load { i64, ptr, ptr, ptr, ptr, i64, i64 }, ptr @pullback_job
  %context = extractvalue { i64, ptr, ptr, ptr, ptr, i64, i64 } %job, 1
  %kernel = extractvalue { i64, ptr, ptr, ptr, ptr, i64, i64 } %job, 2
  %list = extractvalue { i64, ptr, ptr, ptr, ptr, i64, i64 } %job, 3
  %areas = extractvalue { i64, ptr, ptr, ptr, ptr, i64, i64 } %job, 4
  %chunk = extractvalue { i64, ptr, ptr, ptr, ptr, i64, i64 } %job, 5
  %threads = extractvalue { i64, ptr, ptr, ptr, ptr, i64, i64 } %job, 6
  %size.at = getelementptr %Context, ptr %context, i64 0, i32 3
  %size = load i64, ptr %size.at
  %skip = mul i64 %size, %self
  %scratch = getelementptr i8, ptr %areas, i64 %skip
  br label %share
share:
  %owner = phi i64 [%self, %start], [%following, %exhausted]
  %cursor = getelementptr %Seat, ptr @pullback_seats, i64 %owner, i32 4
  %end.at = getelementptr %Seat, ptr @pullback_seats, i64 %owner, i32 5
  br label %take
take:
  %begin = atomicrmw add ptr %cursor, i64 %chunk monotonic
  %end = load i64, ptr %end.at
  %some = icmp slt i64 %begin, %end
  br i1 %some, label %run, label %exhausted
run:
  %wanted = add i64 %begin, %chunk
  %stop = call i64 @llvm.smin(i64 %wanted, i64 %end)
  %status = call i32 %kernel(ptr %list, i64 %begin, i64 %stop, ptr %scratch, ptr %context)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %take, label %done
exhausted:
  %next = add i64 %owner, 1
  %wraps = icmp eq i64 %next, %threads
  %following = select i1 %wraps, i64 0, i64 %next
  %around = icmp eq i64 %following, %self
  br i1 %around, label %done, label %share
done:
  ret void
}

define void @pullback_worker(ptr %seat) nounwind {
start:
  %alarm.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %number.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  br label %look
look:
  %spins = phi i64 [0, %start], [%more, %wait], [%more, %yield],
      [0, %claim], [0, %run], [0, %tire], [0, %sleep]
  %state = load atomic i64, ptr %seat monotonic, align 8
  %posted = icmp eq i64 %state, POSTED
  br i1 %posted, label %claim, label %wait
claim:
  %claim.try = cmpxchg ptr %seat, i64 POSTED, i64 RUNNING acquire monotonic
  %claimed = extractvalue { i64, i1 } %claim.try, 1
  br i1 %claimed, label %run, label %look
run:
  %number = load i64, ptr %number.at
  call void @work(i64 %number)
  store atomic i64 IDLE, ptr %seat release, align 8
  br label %look
wait:
  PAUSE
  %more = add i64 %spins, 1
  %phase = urem i64 %more, BETWEEN_YIELDS
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %look
yield:
  call i32 @sched_yield()
  %patient = icmp slt i64 %more, SPINS
  br i1 %patient, label %look, label %tire
tire:
  %tire.try = cmpxchg ptr %seat, i64 IDLE, i64 ASLEEP monotonic monotonic
  %tired = extractvalue { i64, i1 } %tire.try, 1
  br i1 %tired, label %sleep, label %look
sleep:
  %alarm = load ptr, ptr %alarm.at
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  br label %look
}

define i32 @pullback_parallel(ptr %context, ptr %kernel, ptr %list, i64 %parts, ptr %scratch) nounwind {
start:
  %started = call i64 @llvm.readcyclecounter()
  %rest = load i64, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 7)
  %resting = icmp ult i64 %started, %rest
  br i1 %resting, label %alone, label %try
try:
  %was = atomicrmw xchg ptr @pullback_job, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %describe, label %alone
alone:
  %status = call i32 %kernel(ptr %list, i64 0, i64 %parts, ptr %scratch, ptr %context)
  ret i32 %status
describe:
  %threads = load i64, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 6)
  %chunks = mul i64 %threads, CHUNKS
  %shorter = udiv i64 %parts, %chunks
  %chunk = call i64 @llvm.smax(i64 %shorter, i64 1)
  store ptr %context, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 1)
  store ptr %kernel, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 2)
  store ptr %list, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 3)
  store ptr %scratch, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 4)
  store i64 %chunk, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 5)
  br label %divide
divide:
  %owner = phi i64 [0, %describe], [%owners, %divide]
  %begin = phi i64 [0, %describe], [%end, %divide]
  %owners = add i64 %owner, 1
  %scaled = mul i64 %owners, %parts
  %end = udiv i64 %scaled, %threads
  %cursor = getelementptr %Seat, ptr @pullback_seats, i64 %owner, i32 4
  %end.at = getelementptr %Seat, ptr @pullback_seats, i64 %owner, i32 5
  store i64 %begin, ptr %cursor
  store i64 %end, ptr %end.at
  %divided = icmp eq i64 %owners, %threads
  br i1 %divided, label %post, label %divide
post:
  %worker = phi i64 [1, %divide], [%workers, %posted]
  %seat = getelementptr %Seat, ptr @pullback_seats, i64 %worker
  %state = atomicrmw xchg ptr %seat, i64 POSTED release
  %asleep = icmp eq i64 %state, ASLEEP
  br i1 %asleep, label %wake, label %posted
wake:
  %alarm.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %alarm = load ptr, ptr %alarm.at
  call void @PyThread_release_lock(ptr %alarm)
  br label %posted
posted:
  %workers = add i64 %worker, 1
  %all = icmp eq i64 %workers, %threads
  br i1 %all, label %help, label %post
help:
  call void @work(i64 0)
  %worked = call i64 @llvm.readcyclecounter()
  br label %collect
collect:
  %awaited = phi i64 [1, %help], [%collected, %finished]
  %place = getelementptr %Seat, ptr @pullback_seats, i64 %awaited
  cmpxchg ptr %place, i64 POSTED, i64 IDLE monotonic monotonic
  br label %watch
watch:
  %spins = phi i64 [0, %collect], [%more, %wait], [0, %yield], [0, %poll]
  %rounds = phi i64 [0, %collect], [%rounds, %wait], [%yields, %yield], [0, %poll]
  %now = load atomic i64, ptr %place acquire, align 8
  %running = icmp eq i64 %now, RUNNING
  br i1 %running, label %wait, label %finished
wait:
  PAUSE
  %more = add i64 %spins, 1
  %patient = icmp slt i64 %more, BETWEEN_YIELDS
  br i1 %patient, label %watch, label %yield
yield:
  call i32 @sched_yield()
  %time = call i64 @llvm.readcyclecounter()
  %waited = sub i64 %time, %worked
  %useful = sub i64 %worked, %started
  %tolerated = add i64 %useful, TOLERATED
  %stalled = icmp ugt i64 %waited, %tolerated
  %pause = mul i64 %waited, REST
  %resume = add i64 %time, %pause
  %until = select i1 %stalled, i64 %resume, i64 0
  store i64 %until, ptr getelementptr (%Job, ptr @pullback_job, i64 0, i32 7)
  %yields = add i64 %rounds, 1
  %long = icmp eq i64 %yields, 32
  br i1 %long, label %poll, label %watch
poll:
  call i32 @pullback_poll(ptr %context)
  br label %watch
finished:
  %collected = add i64 %awaited, 1
  %everyone = icmp eq i64 %collected, %threads
  br i1 %everyone, label %leave, label %collect
leave:
  store atomic i64 0, ptr @pullback_job release, align 8
  %failed = load atomic i64, ptr %context monotonic, align 8
  %result = trunc i64 %failed to i32
  ret i32 %result
}

define i32 @pullback_poll(ptr %context) nounwind {
start:
  %time = alloca %Time
  %failed = load atomic i64, ptr %context monotonic, align 8
  %caller.at = getelementptr %Context, ptr %context, i64 0, i32 1
  %caller = load i64, ptr %caller.at
  %self = call i64 @PyThread_get_thread_ident()
  %other = xor i64 %caller, %self
  %either = or i64 %other, %failed
  %may = icmp eq i64 %either, 0
  br i1 %may, label %pace, label %report
pace:  ; The GIL may be slow to get, so it is taken once in a tick of 34 ms. Any first value of %last will do.
  call i32 @clock_gettime(i32 0, ptr %time)
  %nanoseconds = FIELD(i64, %Time, %time, 1)
  %tick = lshr i64 %nanoseconds, 25
  %last.at = getelementptr %Context, ptr %context, i64 0, i32 5
  %last = atomicrmw xchg ptr %last.at, i64 %tick monotonic
  %is.early = icmp eq i64 %tick, %last
  br i1 %is.early, label %report, label %check
report:
  %result = trunc i64 %failed to i32
  ret i32 %result
check:
  %lock = call i32 @enter_python()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %lock)
  %wide = sext i32 %status to i64
  atomicrmw or ptr %context, i64 %wide monotonic
  ret i32 %status
}

@two_integers = private constant [3 x i8] c"LL\\00"

define i32 @pullback_announce(ptr %context, i64 %steps) nounwind {
start:
  %counter.at = getelementptr %Context, ptr %context, i64 0, i32 4
  %unread = getelementptr %Context, ptr %context, i64 0, i32 6
  store ptr %unread, ptr %counter.at
  %watcher = load atomic ptr, ptr @pullback_watcher monotonic, align 8
  %is.unwatched = icmp eq ptr %watcher, null
  br i1 %is.unwatched, label %quiet, label %tell
quiet:
  ret i32 0
tell:
  %status = call i32 @call_python(ptr %watcher, ptr %context, i64 %steps)
  ret i32 %status
}

define i32 @pullback_host(ptr %context, i64 %number, ptr %list) nounwind {
  %function.at = getelementptr %Context, ptr %context, i64 0, i32 2
  %function = load ptr, ptr %function.at
  %status = call i32 @call_python(ptr %function, ptr %list, i64 %number)
  ret i32 %status
}

define internal i32 @call_python(ptr %function, ptr %address, i64 %number) nounwind {
  %lock = call i32 @enter_python()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @two_integers,
      ptr %address, i64 %number)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %lock)
  %raised = icmp eq ptr %result, null
  %status = zext i1 %raised to i32
  ret i32 %status
}
"""


@cache
def thread_count() -> int:
    """Return `PULLBACK_THREADS`, or the number of CPUs that the process may use."""
    text = os.environ.get("PULLBACK_THREADS")
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"PULLBACK_THREADS is {text!r}. Set it to a positive integer, or leave it unset.")
    return int(text) if text else len(usable_cores())


def usable_cores() -> set[int]:
    """Return the CPUs that the process may use."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def limit_threads(count: int) -> None:
    """Use this many threads, unless `PULLBACK_THREADS` says otherwise or the pool has started."""
    if not services.cache_info().currsize:
        os.environ.setdefault("PULLBACK_THREADS", str(max(count, 1)))
        thread_count.cache_clear()


def filled_in(text: str, numbers: Mapping[str, int]) -> str:
    """Write out these names, `PAUSE` and `%x = FIELD(type, structure, address, number)` in a module."""
    pause = "@llvm.x86.sse2.pause()" if processor().has("sse2") else "@llvm.aarch64.hint(i32 1)"
    for name, value in [*numbers.items(), ("PAUSE", f"call void {pause}")]:
        text = text.replace(name, str(value))
    field = r"\1.field = getelementptr \3, ptr \4, i64 0, i32 \5\n  \1 = load \2, ptr \1.field"
    return re.sub(r"(%[\w.]+) = FIELD\((\w+), (%\w+), (%[\w.]+), (\d+)\)", field, text)


def services_text() -> str:
    """Return the module of the services."""
    names = {
        "IDLE": 0,
        "POSTED": 1,
        "RUNNING": 2,
        "ASLEEP": 3,
        "SPINS": _SPINS,
        "CHUNKS": _CHUNKS_PER_THREAD,
        "REST": _REST,
        "BETWEEN_YIELDS": _SPINS_BETWEEN_YIELDS,
        "TOLERATED": _TOLERATED_CYCLES,
    }
    return filled_in(CONTEXT + _TEXT, names)


class Services:
    """The one pool of the process. Its workers run for as long as the process does, so it is never freed."""

    def __init__(self) -> None:
        self._words = np.zeros((2 * thread_count() + 2) * _LINE_WORDS, np.int64)
        words = self._words[-self._words.ctypes.data % (8 * _LINE_WORDS) // 8 :]
        self._job = words[:_LINE_WORDS]
        self._seats = words[_LINE_WORDS:][: 2 * thread_count() * _LINE_WORDS].reshape(thread_count(), -1)
        imports = {"pullback_job": self._job.ctypes.data, "pullback_seats": self._seats.ctypes.data}
        self._watcher, self._watches = ctypes.c_uint64(), 0
        self._lock = threading.Lock()
        imports["pullback_watcher"] = ctypes.addressof(self._watcher)
        self._library = Library(kept_codes([services_text()], 0), imports, _EXPORTS)
        self.addresses = self._library.addresses
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._start_workers()
        os.register_at_fork(after_in_child=self._start_workers)

    @contextmanager
    def watched_by(self, watcher: Callable[[int, int], None]) -> Iterator[None]:
        """Have long loops call `watcher(context, steps)`, which must always be the same function."""
        with self._lock:
            self._watches += 1
            self._watcher.value = id(watcher)
        try:
            yield
        finally:
            with self._lock:
                self._watches -= 1
                self._watcher.value *= bool(self._watches)

    def _start_workers(self) -> None:
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        start = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
            ("PyThread_start_new_thread", ctypes.pythonapi)
        )
        self._seats[:] = self._job[:] = 0
        threads = 1
        for seat in self._seats[1:]:
            # Locked from the start, the alarm lets the worker through once for each release.
            seat[1:3] = allocate(), threads
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(int(seat[1])), 0)
            if start(self.addresses["pullback_worker"], seat.ctypes.data) == -1:
                break
            threads += 1
        # Without workers the pool counts as busy for good.
        self._job[6], self._job[0] = threads, threads == 1


services = cache(Services)
