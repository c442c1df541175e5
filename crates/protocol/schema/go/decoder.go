// Code generated from protocol.json by `cargo xtask codegen`. DO NOT EDIT.

package protocol

import (
	"errors"
	"fmt"
	"strconv"
)

// ErrIncomplete says that the next item has not all arrived yet. Feed the decoder, and ask again.
var ErrIncomplete = errors.New("more input is needed")

// Item is what a [FrameDecoder] finds: a [Transport] or a [BodyPiece].
type Item interface {
	isItem()
}

// BodyPiece is the next bytes of the download or upload that the last message announced. An empty
// body has no piece.
type BodyPiece struct {
	// Data is never empty.
	Data []byte
	// Remaining is how many bytes are still to come: 0 in the last piece.
	Remaining int64
}

func (BodyPiece) isItem() {}

// FrameDecoder splits one direction of a connection, fed in pieces cut anywhere, into items. It
// holds only bytes that it was fed, whatever length a peer announces. The zero value is ready.
type FrameDecoder struct {
	// Limit, unless it is 0, refuses a longer frame as soon as its length is there.
	Limit int64

	input         []byte
	bodyRemaining int64
}

// Feed copies data to the end of the input.
func (d *FrameDecoder) Feed(data []byte) {
	d.input = append(d.input, data...)
}

// Next gives the next item, whose memory is never used again, or else [ErrIncomplete]. If the input
// is corrupt it gives a *DecodeError, and does from then on: close the connection.
func (d *FrameDecoder) Next() (Item, error) {
	if d.bodyRemaining > 0 {
		return d.nextPiece()
	}
	length, err := d.checkHeader()
	if err != nil {
		return nil, err
	}
	if int64(len(d.input)) < length {
		return nil, ErrIncomplete
	}
	message, err := DecodeTransport(d.input)
	if err != nil {
		return nil, err
	}
	d.consume(length)
	d.bodyRemaining = message.BytesAfterFrame()
	return message, nil
}

// BodyRemaining is how many bytes of a download or an upload are still to come.
func (d *FrameDecoder) BodyRemaining() int64 {
	return d.bodyRemaining
}

// Finish is for when the input has ended and Next gives ErrIncomplete. It gives a *DecodeError if
// that was inside an item.
func (d *FrameDecoder) Finish() error {
	if len(d.input) > 0 || d.bodyRemaining > 0 {
		return &DecodeError{"truncated", "the input ends inside a frame or a body"}
	}
	return nil
}

func (d *FrameDecoder) nextPiece() (Item, error) {
	size := int64(len(d.input))
	if size == 0 {
		return nil, ErrIncomplete
	}
	if size > d.bodyRemaining {
		size = d.bodyRemaining
	}
	d.bodyRemaining -= size
	return BodyPiece{d.consume(size), d.bodyRemaining}, nil
}

// checkHeader checks as much of the header as is there, and gives the length once that is.
func (d *FrameDecoder) checkHeader() (int64, error) {
	if len(d.input) < lengthSize {
		return 0, ErrIncomplete
	}
	r := reader{rest: d.input}
	length := r.frameLength()
	if d.Limit != 0 && length > d.Limit {
		r.fail("frame_too_large", fmt.Sprintf("%d bytes, and the limit is %d", length, d.Limit))
	}
	if len(r.rest) > 0 && newTransport(r.rest[0]) == nil {
		r.fail("unknown_type", strconv.Itoa(int(r.rest[0])))
	}
	return length, r.err
}

func (d *FrameDecoder) consume(size int64) []byte {
	taken := d.input[:size:size]
	if d.input = d.input[size:]; len(d.input) == 0 {
		// An idle decoder must not keep the memory of a large frame alive.
		d.input = nil
	}
	return taken
}
