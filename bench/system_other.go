//go:build !linux

package main

import (
	"errors"
	"time"
)

var errSystem = errors.New("the benchmark reads CPU time and memory from Linux: run it there, or in a container")

func checkDisk(string) error             { return errSystem }
func openFileLimit() (uint64, error)     { return 0, errSystem }
func cpuTime(int) (time.Duration, error) { return 0, errSystem }
func childrenTime(int) time.Duration     { return 0 }
func blockThread(d time.Duration)        { time.Sleep(d) }
func processorName() string              { return "" }
