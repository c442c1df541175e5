// Code generated from protocol.json by `cargo xtask codegen`. DO NOT EDIT.

// Package protocol is Apache Spark's transport protocol, with no I/O and no dependencies.
//
// The messages of a connection are a [Transport] each, and a [FrameDecoder] reads them from bytes
// cut anywhere. [Auth] and [Shuffle] messages travel in their bodies. [Encode] writes any of them.
package protocol

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
)

// MaxFrameLength is the length of the longest frame that Spark accepts.
const MaxFrameLength int64 = 2147483654

const minFrameLength = 9

const lengthSize = 8

// Message is a pointer to a message of any family.
type Message interface {
	read(r *reader)
	write(w *writer)
}

// Bitmap is a 32-bit Roaring bitmap in the portable format, which any Roaring library reads.
type Bitmap []byte

// DecodeError says that some bytes are not this protocol.
type DecodeError struct {
	// Cause is frame_length, frame_too_large, unknown_type, truncated, count or bitmap.
	Cause string
	// Detail is for people.
	Detail string
}

func (e *DecodeError) Error() string {
	return e.Cause + ": " + e.Detail
}

// Encode gives a message's bytes, which for a [Transport] are a whole frame. It fails only if the
// message is too long for the protocol, at about 2 GiB.
func Encode(m Message) ([]byte, error) {
	var w writer
	m.write(&w)
	length, limit := int64(len(w.out)), int64(math.MaxInt32)
	if w.framed {
		limit = MaxFrameLength
		binary.BigEndian.PutUint64(w.out, uint64(length))
	}
	if length > limit {
		return nil, fmt.Errorf("a message of %d bytes: the limit is %d", length, limit)
	}
	return w.out, nil
}

func decode[M Message](r *reader, create func(typeID byte) M) (none M, err error) {
	typeID := byte(r.i8())
	m := create(typeID)
	if any(m) == nil {
		r.fail("unknown_type", strconv.Itoa(int(typeID)))
	} else {
		m.read(r)
	}
	if r.err != nil {
		return none, r.err
	}
	return m, nil
}

func orZero(count int64) int64 {
	if count < 0 {
		return 0
	}
	return count
}

// A reader reads from bytes that are all there, and believes no count beyond them. It keeps its
// first error, after which everything reads as zero.
type reader struct {
	rest []byte
	err  error
}

// frameReader reads what follows the length of the frame at the start of data.
func frameReader(data []byte) *reader {
	r := &reader{rest: data}
	if size := r.frameLength() - lengthSize; r.err == nil {
		r.rest = r.take(int(size))
	}
	return r
}

func (r *reader) fail(cause, detail string) {
	if r.err == nil {
		r.err = &DecodeError{cause, detail}
	}
	r.rest = nil
}

func (r *reader) take(size int) []byte {
	if size > len(r.rest) {
		r.fail("truncated", fmt.Sprintf("%d bytes needed, %d left", size, len(r.rest)))
		return nil
	}
	taken := r.rest[:size:size]
	r.rest = r.rest[size:]
	return taken
}

func (r *reader) bigEndian(size int) (value uint64) {
	for _, b := range r.take(size) {
		value = value<<8 | uint64(b)
	}
	return value
}

func (r *reader) littleEndian(size int) (value uint32) {
	for i, b := range r.take(size) {
		value |= uint32(b) << (8 * i)
	}
	return value
}

func (r *reader) bool() bool {
	return r.i8() != 0
}

func (r *reader) i8() int8 {
	return int8(r.bigEndian(1))
}

func (r *reader) i32() int32 {
	return int32(r.bigEndian(4))
}

func (r *reader) i64() int64 {
	return int64(r.bigEndian(8))
}

func (r *reader) frameLength() int64 {
	length := r.i64()
	if length < minFrameLength || length > MaxFrameLength {
		r.fail("frame_length", strconv.FormatInt(length, 10))
	}
	return length
}

func (r *reader) count(minSize int) int {
	count := int(r.i32())
	if count < 0 || count > len(r.rest)/minSize {
		r.fail("count", fmt.Sprintf("%d items in %d bytes", count, len(r.rest)))
		return 0
	}
	return count
}

func (r *reader) bytes() []byte {
	return r.take(r.count(1))
}

func (r *reader) string() string {
	text := string(r.bytes())
	if !utf8.ValidString(text) {
		return string([]rune(text))
	}
	return text
}

// bitmap measures a Roaring bitmap from its header.
func (r *reader) bitmap() Bitmap {
	start := r.rest
	cookie := r.littleEndian(4)
	hasRuns, count := cookie&0xFFFF == 12347, cookie>>16+1
	var runFlags []byte
	switch {
	case hasRuns:
		runFlags = r.take(int(count+7) / 8)
	case cookie == 12346:
		count = r.littleEndian(4)
	default:
		r.fail("bitmap", "not the portable Roaring format")
	}
	if count > 65536 {
		r.fail("bitmap", fmt.Sprintf("%d containers", count))
		return nil
	}
	descriptions := reader{rest: r.take(4 * int(count))}
	if !hasRuns || count >= 4 {
		r.take(4 * int(count)) // The offsets.
	}
	for i := uint32(0); i < count && r.err == nil; i++ {
		cardinality := int(descriptions.littleEndian(4)>>16) + 1
		switch {
		case hasRuns && runFlags[i/8]>>(i%8)&1 == 1:
			r.take(4 * int(r.littleEndian(2)))
		case cardinality > 4096:
			r.take(8192)
		default:
			r.take(2 * cardinality)
		}
	}
	size := len(start) - len(r.rest)
	return start[:size:size]
}

func readArray[T any](r *reader, minSize int, readItem func() T) []T {
	items := make([]T, r.count(minSize))
	for i := 0; i < len(items) && r.err == nil; i++ {
		items[i] = readItem()
	}
	return items
}

type writer struct {
	out    []byte
	framed bool
}

func (w *writer) start(typeID byte) {
	w.out = append(w.out, typeID)
}

// startFrame leaves room for the length, which Encode fills in.
func (w *writer) startFrame(typeID byte) {
	w.framed = true
	w.i64(0)
	w.start(typeID)
}

func (w *writer) raw(value []byte) {
	w.out = append(w.out, value...)
}

func (w *writer) bool(value bool) {
	if value {
		w.i8(1)
	} else {
		w.i8(0)
	}
}

func (w *writer) i8(value int8) {
	w.out = append(w.out, byte(value))
}

func (w *writer) i32(value int32) {
	w.out = binary.BigEndian.AppendUint32(w.out, uint32(value))
}

func (w *writer) i64(value int64) {
	w.out = binary.BigEndian.AppendUint64(w.out, uint64(value))
}

func (w *writer) bytes(value []byte) {
	w.i32(int32(len(value)))
	w.raw(value)
}

func (w *writer) string(value string) {
	w.bytes([]byte(value))
}

func (w *writer) bitmap(value Bitmap) {
	w.raw(value)
}

func writeArray[T any](w *writer, items []T, writeItem func(T)) {
	w.i32(int32(len(items)))
	for _, item := range items {
		writeItem(item)
	}
}
