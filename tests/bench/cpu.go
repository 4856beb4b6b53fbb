package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// aftermath is how long the services' CPU time still counts after a change, so that work which they put off is included.
const aftermath = time.Second

// meter runs work on a node, and returns its cost in seconds.
type meter func(b *box, work func() error) (float64, error)

// wallTime is the meter of the time from the start of work to its end.
func wallTime(_ *box, work func() error) (float64, error) { return timed(work)() }

// servicesCPU is the meter of the services and their supervisor, during work and its aftermath.
func servicesCPU(b *box, work func() error) (float64, error) {
	processes, err := b.processes()
	before, clockErr := totalCPUTime(processes)
	if err := errors.Join(err, clockErr); err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	time.Sleep(aftermath)
	after, err := totalCPUTime(processes)
	return (after - before).Seconds(), err
}

// commandsCPU is the meter of the commands that work runs, with the programs that those run.
func commandsCPU(_ *box, work func() error) (float64, error) {
	var before, after unix.Rusage
	err := errors.Join(unix.Getrusage(unix.RUSAGE_CHILDREN, &before), work(), unix.Getrusage(unix.RUSAGE_CHILDREN, &after))
	return time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()).Seconds(), err
}

// allCPU is the meter that adds commandsCPU to servicesCPU.
func allCPU(b *box, work func() error) (float64, error) {
	var commands float64
	services, err := servicesCPU(b, func() (err error) {
		commands, err = commandsCPU(b, work)
		return err
	})
	return services + commands, err
}

// totalCPUTime fails if a process has ended, so a service that restarts cannot hide what it has used.
func totalCPUTime(processes []int) (total time.Duration, err error) {
	for _, pid := range processes {
		used, clockErr := cpuTime(pid)
		total, err = total+used, errors.Join(err, clockErr)
	}
	return total, err
}

// cpuTime returns what all threads of a process have used, in the kernel too.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}
