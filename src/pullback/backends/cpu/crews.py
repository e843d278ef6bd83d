"""Devices as threads. A crew runs all steps of one loop at once, and its members exchange arrays directly.

The caller is member 0. A member waits only for those that it exchanges with, so groups proceed on their own.
It spins briefly, then yields, then sleeps, since there may be more members than cores. The first failure
stops all members, and becomes the caller's. Calls that overlap, or nest through a callback, get a crew each.
"""

import _thread
import ctypes
import os
from functools import cache

import numpy as np

from pullback.backends.cpu.native import Library, kept_codes
from pullback.backends.cpu.services import CONTEXT, filled_in, services, thread_count

_EXPORTS = ("pullback_together", "pullback_exchange", "pullback_member")
_CREW_WORDS, _MEMBER_WORDS, _CHANNEL_WORDS = 16, 64, 16
_SPINS, _YIELDS = 256, 1000
_MICROSECONDS_BETWEEN_POLLS = 20_000
_MISMATCH = (
    "The devices of a shard_map or pmap did not all reach the same collective. If a cond or a while_loop "
    "holds one, its test must agree between the devices: reduce the test with lax.pmax first."
)

_TEXT = """
; next, size, spins, channels; busy, round, kernel, list, scratch, status, and an exception in three parts
%Crew = type { ptr, i64, i64, ptr, i64, i64, ptr, ptr, ptr, i64, ptr, ptr, ptr, [3 x i64] }
; Members follow their crew: context, -, crew, number, alarm, -, is asleep, -, rounds begun, -, rounds ended
%Member = type { %Context, [3 x i64], ptr, i64, ptr, [5 x i64],
    i64, [15 x i64], i64, [7 x i64], i64, [7 x i64] }
; From one member to another: messages posted, the last one's address and tag, -, messages taken
%Channel = type { i64, ptr, i64, [5 x i64], i64, [7 x i64] }
@pullback_crews = external global ptr
@pullback_recruit = external global i8
@pullback_mismatch = external global i8
@PyExc_RuntimeError = external global ptr
@one_integer = private constant [2 x i8] c"L\\00"

declare i32 @pullback_poll(ptr)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare void @PyErr_Clear()
declare void @PyErr_SetString(ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare i32 @sched_yield()

define internal ptr @member(ptr %crew, i64 %number) nounwind {
  %first = getelementptr %Crew, ptr %crew, i64 1
  %member = getelementptr %Member, ptr %first, i64 %number
  ret ptr %member
}

define internal ptr @channel(ptr %crew, i64 %from, i64 %to) nounwind {
  %size = FIELD(i64, %Crew, %crew, 1)
  %channels = FIELD(ptr, %Crew, %crew, 3)
  %row = mul i64 %from, %size
  %place = add i64 %row, %to
  %channel = getelementptr %Channel, ptr %channels, i64 %place
  ret ptr %channel
}

; Adds one to a counter that a member may be waiting for.
define internal void @advance(ptr %counter, ptr %member) nounwind {
start:
  atomicrmw add ptr %counter, i64 1 seq_cst
  %asleep.at = getelementptr %Member, ptr %member, i64 0, i32 6
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %is.awake = icmp eq i64 %asleep, 0
  br i1 %is.awake, label %done, label %claim
claim:
  %was = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %is.late = icmp eq i64 %was, 0
  br i1 %is.late, label %done, label %wake
wake:
  %alarm = FIELD(ptr, %Member, %member, 4)
  call void @PyThread_release_lock(ptr %alarm)
  br label %done
done:
  ret void
}

; Returns whether a counter has reached a value, after waiting for that about as long as the timeout says.
define internal i1 @reaches(ptr %self, ptr %counter, i64 %value, i64 %timeout) nounwind {
start:
  %crew = FIELD(ptr, %Member, %self, 2)
  %spins = FIELD(i64, %Crew, %crew, 2)
  %patience = add i64 %spins, YIELDS
  %started = call i64 @llvm.readcyclecounter()
  br label %look
look:
  %tries = phi i64 [0, %start], [%more, %spin], [%more, %yield]
  %more = add i64 %tries, 1
  %now = load atomic i64, ptr %counter acquire, align 8
  %has.come = icmp sge i64 %now, %value
  br i1 %has.come, label %done, label %wait
wait:
  %is.early = icmp slt i64 %tries, %spins
  br i1 %is.early, label %spin, label %later
spin:
  PAUSE
  br label %look
later:
  ; On a busy core each yield lasts a whole time slice, and Ctrl-C must not wait for a thousand of those.
  %time = call i64 @llvm.readcyclecounter()
  %waited = sub i64 %time, %started
  %is.recent = icmp ult i64 %waited, 30000000
  %has.tries = icmp slt i64 %tries, %patience
  %is.patient = and i1 %has.tries, %is.recent
  br i1 %is.patient, label %yield, label %tire
yield:
  call i32 @sched_yield()
  br label %look
tire:
  %alarm = FIELD(ptr, %Member, %self, 4)
  %asleep.at = getelementptr %Member, ptr %self, i64 0, i32 6
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %again = load atomic i64, ptr %counter seq_cst, align 8
  %just.came = icmp sge i64 %again, %value
  br i1 %just.came, label %rise, label %sleep
sleep:
  %rang = call i32 @PyThread_acquire_lock_timed(ptr %alarm, i64 %timeout, i32 0)
  %was.woken = icmp eq i32 %rang, 1
  br i1 %was.woken, label %done, label %rise
rise:
  %was = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %will.ring = icmp eq i64 %was, 0
  br i1 %will.ring, label %silence, label %done
silence:
  call i32 @PyThread_acquire_lock_timed(ptr %alarm, i64 -1, i32 0)
  br label %done
done:
  %last = load atomic i64, ptr %counter acquire, align 8
  %reached = icmp sge i64 %last, %value
  ret i1 %reached
}

; Waits for a counter that a peer advances. Returns a failure if there is one, or if the peer has ended.
define internal i32 @await(ptr %self, ptr %peer, ptr %counter, i64 %value) nounwind {
start:
  br label %wait
wait:
  %has.come = call i1 @reaches(ptr %self, ptr %counter, i64 %value, i64 BETWEEN_POLLS)
  br i1 %has.come, label %report, label %poll
poll:
  %crew = FIELD(ptr, %Member, %self, 2)
  %round = FIELD(i64, %Crew, %crew, 5)
  %ended.at = getelementptr %Member, ptr %peer, i64 0, i32 10
  %ended = load atomic i64, ptr %ended.at acquire, align 8
  %status = call i32 @pullback_poll(ptr %self)
  %is.fine = icmp eq i32 %status, 0
  br i1 %is.fine, label %compare, label %report
compare:
  %now = load atomic i64, ptr %counter acquire, align 8
  %is.behind = icmp slt i64 %now, %value
  %has.ended = icmp eq i64 %ended, %round
  %never = and i1 %is.behind, %has.ended
  br i1 %never, label %report, label %wait
report:
  %result = phi i32 [0, %wait], [%status, %poll], [MISMATCHED, %compare]
  ret i32 %result
}

; A member's row of `routes` has its sources and then its readers, with -1 for none. Reader j gets the bytes
; at `source + j * stride`, and those from source j go to `target + j * bytes`.
define i32 @pullback_exchange(ptr %self, ptr %source, ptr %target, ptr %routes, i64 %count, i64 %bytes,
    i64 %stride, i64 %tag) nounwind {
start:
  %crew = FIELD(ptr, %Member, %self, 2)
  %number = FIELD(i64, %Member, %self, 3)
  %row = mul i64 %number, %count
  %sources = getelementptr [2 x i64], ptr %routes, i64 %row
  %readers = getelementptr i64, ptr %sources, i64 %count
  br label %offer
offer:
  %i = phi i64 [0, %start], [%i.next, %offered]
  %reader.at = getelementptr i64, ptr %readers, i64 %i
  %reader = load i64, ptr %reader.at
  %no.reader = icmp slt i64 %reader, 0
  br i1 %no.reader, label %offered, label %post
post:
  %out = call ptr @channel(ptr %crew, i64 %number, i64 %reader)
  %skip = mul i64 %i, %stride
  %share = getelementptr i8, ptr %source, i64 %skip
  %share.at = getelementptr %Channel, ptr %out, i64 0, i32 1
  store ptr %share, ptr %share.at
  %tag.at = getelementptr %Channel, ptr %out, i64 0, i32 2
  store i64 %tag, ptr %tag.at
  %reading = call ptr @member(ptr %crew, i64 %reader)
  call void @advance(ptr %out, ptr %reading)
  br label %offered
offered:
  %i.next = add i64 %i, 1
  %i.more = icmp slt i64 %i.next, %count
  br i1 %i.more, label %offer, label %fetch
fetch:
  %j = phi i64 [0, %offered], [%j.next, %fetched]
  %offset = mul i64 %j, %bytes
  %place = getelementptr i8, ptr %target, i64 %offset
  %writer.at = getelementptr i64, ptr %sources, i64 %j
  %writer = load i64, ptr %writer.at
  %no.writer = icmp slt i64 %writer, 0
  br i1 %no.writer, label %clear, label %expect
clear:
  call void @llvm.memset(ptr %place, i8 0, i64 %bytes, i1 false)
  br label %fetched
expect:
  %in = call ptr @channel(ptr %crew, i64 %writer, i64 %number)
  %writing = call ptr @member(ptr %crew, i64 %writer)
  %taken = FIELD(i64, %Channel, %in, 4)
  %due = add i64 %taken, 1
  %arrival = call i32 @await(ptr %self, ptr %writing, ptr %in, i64 %due)
  %arrived = icmp eq i32 %arrival, 0
  br i1 %arrived, label %inspect, label %done
inspect:
  %found = FIELD(i64, %Channel, %in, 2)
  %fits = icmp eq i64 %found, %tag
  br i1 %fits, label %take, label %done
take:
  %message = FIELD(ptr, %Channel, %in, 1)
  call void @llvm.memcpy(ptr %place, ptr %message, i64 %bytes, i1 false)
  call void @advance(ptr %taken.field, ptr %writing)
  br label %fetched
fetched:
  %j.next = add i64 %j, 1
  %j.more = icmp slt i64 %j.next, %count
  br i1 %j.more, label %fetch, label %confirm
confirm:
  %k = phi i64 [0, %fetched], [%k.next, %confirmed]
  %debtor.at = getelementptr i64, ptr %readers, i64 %k
  %debtor = load i64, ptr %debtor.at
  %no.debtor = icmp slt i64 %debtor, 0
  br i1 %no.debtor, label %confirmed, label %linger
linger:
  %sent = call ptr @channel(ptr %crew, i64 %number, i64 %debtor)
  %owing = call ptr @member(ptr %crew, i64 %debtor)
  %posted = load i64, ptr %sent
  %receipts = getelementptr %Channel, ptr %sent, i64 0, i32 4
  %receipt = call i32 @await(ptr %self, ptr %owing, ptr %receipts, i64 %posted)
  %received = icmp eq i32 %receipt, 0
  br i1 %received, label %confirmed, label %done
confirmed:
  %k.next = add i64 %k, 1
  %k.more = icmp slt i64 %k.next, %count
  br i1 %k.more, label %confirm, label %done
done:
  %status = phi i32 [%arrival, %expect], [MISMATCHED, %inspect], [%receipt, %linger], [0, %confirmed]
  ret i32 %status
}

; Unless the status is 0 or another member came first, takes this thread's exception and stops all members.
define internal void @fail(ptr %crew, i32 %status) nounwind {
start:
  %is.fine = icmp eq i32 %status, 0
  br i1 %is.fine, label %done, label %claim
claim:
  %lock = call i32 @PyGILState_Ensure()
  %first = FIELD(i64, %Crew, %crew, 9)
  %is.first = icmp eq i64 %first, 0
  br i1 %is.first, label %keep, label %forget
keep:
  %wide = sext i32 %status to i64
  store i64 %wide, ptr %first.field
  %type = getelementptr %Crew, ptr %crew, i64 0, i32 10
  %value = getelementptr %Crew, ptr %crew, i64 0, i32 11
  %traceback = getelementptr %Crew, ptr %crew, i64 0, i32 12
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  %size = FIELD(i64, %Crew, %crew, 1)
  br label %stop
stop:
  %i = phi i64 [0, %keep], [%i.next, %stop]
  %member = call ptr @member(ptr %crew, i64 %i)
  store atomic i64 1, ptr %member monotonic, align 8
  %i.next = add i64 %i, 1
  %i.more = icmp slt i64 %i.next, %size
  br i1 %i.more, label %stop, label %forget
forget:
  call void @PyErr_Clear()
  call void @PyGILState_Release(i32 %lock)
  br label %done
done:
  ret void
}

define internal void @work(ptr %self) nounwind {
  %crew = FIELD(ptr, %Member, %self, 2)
  %number = FIELD(i64, %Member, %self, 3)
  %kernel = FIELD(ptr, %Crew, %crew, 6)
  %list = FIELD(ptr, %Crew, %crew, 7)
  %areas = FIELD(ptr, %Crew, %crew, 8)
  %bytes = FIELD(i64, %Context, %self, 3)
  %skip = mul i64 %bytes, %number
  %scratch = getelementptr i8, ptr %areas, i64 %skip
  %next = add i64 %number, 1
  %status = call i32 %kernel(ptr %list, i64 %number, i64 %next, ptr %scratch, ptr %self)
  call void @fail(ptr %crew, i32 %status)
  %ended = getelementptr %Member, ptr %self, i64 0, i32 10
  %caller = call ptr @member(ptr %crew, i64 0)
  call void @advance(ptr %ended, ptr %caller)
  ret void
}

define void @pullback_member(ptr %self) nounwind {
start:
  %begun = getelementptr %Member, ptr %self, i64 0, i32 8
  br label %wait
wait:
  %ended = FIELD(i64, %Member, %self, 10)
  %due = add i64 %ended, 1
  %has.come = call i1 @reaches(ptr %self, ptr %begun, i64 %due, i64 -1)
  br i1 %has.come, label %run, label %wait
run:
  call void @work(ptr %self)
  br label %wait
}

; Returns a crew of this size that is now busy, or null with an exception set.
define internal ptr @hire(i64 %size) nounwind {
start:
  br label %search
search:
  %link = phi ptr [@pullback_crews, %start], [%crew, %compare], [%crew, %claim], [@pullback_crews, %recruit]
  %crew = load atomic ptr, ptr %link acquire, align 8
  %is.none = icmp eq ptr %crew, null
  br i1 %is.none, label %recruit, label %compare
compare:
  %own = FIELD(i64, %Crew, %crew, 1)
  %fits = icmp eq i64 %own, %size
  br i1 %fits, label %claim, label %search
claim:
  %busy = getelementptr %Crew, ptr %crew, i64 0, i32 4
  %was = atomicrmw xchg ptr %busy, i64 1 acquire
  %is.free = icmp eq i64 %was, 0
  br i1 %is.free, label %done, label %search
recruit:
  %lock = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr @pullback_recruit, ptr @one_integer,
      i64 %size)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %lock)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %done, label %search
done:
  ret ptr %crew
}

define i32 @pullback_together(ptr %context, ptr %kernel, ptr %list, i64 %size, ptr %scratch) nounwind {
start:
  %crew = call ptr @hire(i64 %size)
  %is.none = icmp eq ptr %crew, null
  br i1 %is.none, label %unhired, label %describe
unhired:
  ret i32 1
describe:
  %before = FIELD(i64, %Crew, %crew, 5)
  %round = add i64 %before, 1
  store i64 %round, ptr %before.field
  %kernel.at = getelementptr %Crew, ptr %crew, i64 0, i32 6
  store ptr %kernel, ptr %kernel.at
  %list.at = getelementptr %Crew, ptr %crew, i64 0, i32 7
  store ptr %list, ptr %list.at
  %scratch.at = getelementptr %Crew, ptr %crew, i64 0, i32 8
  store ptr %scratch, ptr %scratch.at
  %self = call ptr @member(ptr %crew, i64 0)
  %head = load [4 x i64], ptr %context
  br label %brief
brief:  ; All contexts are set before any member starts, since one that fails writes to them.
  %h = phi i64 [0, %describe], [%h.next, %brief]
  %briefed = call ptr @member(ptr %crew, i64 %h)
  store [4 x i64] %head, ptr %briefed
  %h.next = add i64 %h, 1
  %h.more = icmp slt i64 %h.next, %size
  br i1 %h.more, label %brief, label %begin
begin:
  %i = phi i64 [1, %brief], [%i.next, %begin]
  %member = call ptr @member(ptr %crew, i64 %i)
  %begun = getelementptr %Member, ptr %member, i64 0, i32 8
  call void @advance(ptr %begun, ptr %member)
  %i.next = add i64 %i, 1
  %i.more = icmp slt i64 %i.next, %size
  br i1 %i.more, label %begin, label %help
help:
  call void @work(ptr %self)
  br label %collect
collect:
  %j = phi i64 [1, %help], [%j, %poll], [%j.next, %collected]
  %awaited = call ptr @member(ptr %crew, i64 %j)
  %ended = getelementptr %Member, ptr %awaited, i64 0, i32 10
  %has.ended = call i1 @reaches(ptr %self, ptr %ended, i64 %round, i64 BETWEEN_POLLS)
  br i1 %has.ended, label %collected, label %poll
poll:
  %signal = call i32 @pullback_poll(ptr %self)
  call void @fail(ptr %crew, i32 %signal)
  br label %collect
collected:
  %j.next = add i64 %j, 1
  %j.more = icmp slt i64 %j.next, %size
  br i1 %j.more, label %collect, label %judge
judge:
  %status = FIELD(i64, %Crew, %crew, 9)
  %is.fine = icmp eq i64 %status, 0
  br i1 %is.fine, label %leave, label %raise
raise:
  store i64 0, ptr %status.field
  %channels = FIELD(ptr, %Crew, %crew, 3)
  %pairs = mul i64 %size, %size
  %bytes = mul i64 %pairs, CHANNEL_BYTES
  call void @llvm.memset(ptr %channels, i8 0, i64 %bytes, i1 false)
  %type = FIELD(ptr, %Crew, %crew, 10)
  %value = FIELD(ptr, %Crew, %crew, 11)
  %traceback = FIELD(ptr, %Crew, %crew, 12)
  %lock = call i32 @PyGILState_Ensure()
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  %is.mismatch = icmp eq i64 %status, MISMATCHED
  br i1 %is.mismatch, label %explain, label %raised
explain:
  %class = load ptr, ptr @PyExc_RuntimeError
  call void @PyErr_SetString(ptr %class, ptr @pullback_mismatch)
  br label %raised
raised:
  call void @PyGILState_Release(i32 %lock)
  br label %leave
leave:
  %busy = getelementptr %Crew, ptr %crew, i64 0, i32 4
  store atomic i64 0, ptr %busy release, align 8
  %result = trunc i64 %status to i32
  ret i32 %result
}
"""


def crews_text() -> str:
    """Return the module of the crews."""
    numbers = {"YIELDS": _YIELDS, "BETWEEN_POLLS": _MICROSECONDS_BETWEEN_POLLS, "MISMATCHED": 3}
    return filled_in(CONTEXT + _TEXT, numbers | {"CHANNEL_BYTES": 8 * _CHANNEL_WORDS})


class Crews:
    """The list of all crews. Their threads run for as long as the process does, so none is ever freed."""

    def __init__(self) -> None:
        self._first, self._memory = ctypes.c_int64(), list[object]()
        self._recruit, self._mismatch = self.recruit, ctypes.create_string_buffer(_MISMATCH.encode())
        imports = {
            "pullback_crews": ctypes.addressof(self._first),
            "pullback_recruit": id(self._recruit),
            "pullback_mismatch": ctypes.addressof(self._mismatch),
        }
        self._library = Library(kept_codes([crews_text()], 1), imports | services().addresses, _EXPORTS)
        self.addresses = self._library.addresses
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        os.register_at_fork(after_in_child=lambda: setattr(self._first, "value", 0))

    def recruit(self, size: int) -> None:
        """Add a crew of this many members."""
        end = _CREW_WORDS + size * _MEMBER_WORDS
        words = np.zeros(end + size * size * _CHANNEL_WORDS + _CREW_WORDS, np.int64)
        self._memory.append(words := words[-words.ctypes.data % (8 * _CREW_WORDS) // 8 :])
        words[1:4] = size, _SPINS * (size <= thread_count()), words[end:].ctypes.data
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.addresses["pullback_member"])
        for number, member in enumerate(words[_CREW_WORDS:end].reshape(size, -1)):
            # Locked from the start, the alarm lets the member through once for each release.
            member[24:27] = words.ctypes.data, number, (alarm := allocate())
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(alarm), 0)
            if number:  # A thread that Python knows keeps a callback's exception until it is fetched.
                _thread.start_new_thread(serve, (member.ctypes.data,))
        words[0], self._first.value = self._first.value, words.ctypes.data


crews = cache(Crews)
