// Code generated from protocol.json by `cargo xtask codegen`. DO NOT EDIT.

package protocol

// Transport is a pointer to any message of this family. The messages of a connection, one to a frame.
type Transport interface {
	Message
	Item
	// BytesAfterFrame is the size of the download or upload that follows the frame, or 0.
	BytesAfterFrame() int64
	isTransport()
}

// DecodeTransport decodes the frame at the start of data. The message shares its memory.
// The error is a *DecodeError.
func DecodeTransport(data []byte) (Transport, error) {
	return decode(frameReader(data), newTransport)
}

func newTransport(typeID byte) Transport {
	switch typeID {
	case 0:
		return new(ChunkFetchRequest)
	case 1:
		return new(ChunkFetchSuccess)
	case 2:
		return new(ChunkFetchFailure)
	case 3:
		return new(RpcRequest)
	case 4:
		return new(RpcResponse)
	case 5:
		return new(RpcFailure)
	case 6:
		return new(StreamRequest)
	case 7:
		return new(StreamResponse)
	case 8:
		return new(StreamFailure)
	case 9:
		return new(OneWayMessage)
	case 10:
		return new(UploadStream)
	case 11:
		return new(MergedBlockMetaRequest)
	case 12:
		return new(MergedBlockMetaSuccess)
	}
	return nil
}

// ChunkFetchRequest is type 0. Asks for one chunk of a stream that an earlier RPC opened.
type ChunkFetchRequest struct {
	// The stream's id, as the answer to that RPC gave it.
	StreamID int64
	// The chunk's position in the stream, from 0.
	ChunkIndex int32
}

func (*ChunkFetchRequest) isTransport() {}

func (m *ChunkFetchRequest) read(r *reader) {
	m.StreamID = r.i64()
	m.ChunkIndex = r.i32()
}

func (m *ChunkFetchRequest) write(w *writer) {
	w.startFrame(0)
	w.i64(m.StreamID)
	w.i32(m.ChunkIndex)
}

func (*ChunkFetchRequest) isItem() {}

// BytesAfterFrame implements Transport.
func (m *ChunkFetchRequest) BytesAfterFrame() int64 {
	return 0
}

// ChunkFetchSuccess is type 1. Delivers a chunk.
type ChunkFetchSuccess struct {
	// The stream id of the request.
	StreamID int64
	// The chunk index of the request.
	ChunkIndex int32
	// The chunk.
	Body []byte
}

func (*ChunkFetchSuccess) isTransport() {}

func (m *ChunkFetchSuccess) read(r *reader) {
	m.StreamID = r.i64()
	m.ChunkIndex = r.i32()
	m.Body = r.take(len(r.rest))
}

func (m *ChunkFetchSuccess) write(w *writer) {
	w.startFrame(1)
	w.i64(m.StreamID)
	w.i32(m.ChunkIndex)
	w.raw(m.Body)
}

func (*ChunkFetchSuccess) isItem() {}

// BytesAfterFrame implements Transport.
func (m *ChunkFetchSuccess) BytesAfterFrame() int64 {
	return 0
}

// ChunkFetchFailure is type 2. Says that a chunk cannot be delivered.
type ChunkFetchFailure struct {
	// The stream id of the request.
	StreamID int64
	// The chunk index of the request.
	ChunkIndex int32
	// The reason; from Spark, a stack trace.
	Error string
}

func (*ChunkFetchFailure) isTransport() {}

func (m *ChunkFetchFailure) read(r *reader) {
	m.StreamID = r.i64()
	m.ChunkIndex = r.i32()
	m.Error = r.string()
}

func (m *ChunkFetchFailure) write(w *writer) {
	w.startFrame(2)
	w.i64(m.StreamID)
	w.i32(m.ChunkIndex)
	w.string(m.Error)
}

func (*ChunkFetchFailure) isItem() {}

// BytesAfterFrame implements Transport.
func (m *ChunkFetchFailure) BytesAfterFrame() int64 {
	return 0
}

// RpcRequest is type 3. Hands bytes to the peer's handler and expects one answer.
type RpcRequest struct {
	// Any number that the sender has not given to another request that is still open.
	RequestID int64
	// The bytes for the handler.
	Body []byte
}

func (*RpcRequest) isTransport() {}

func (m *RpcRequest) read(r *reader) {
	m.RequestID = r.i64()
	r.i32() // Spark ignores the body's length, right or wrong.
	m.Body = r.take(len(r.rest))
}

func (m *RpcRequest) write(w *writer) {
	w.startFrame(3)
	w.i64(m.RequestID)
	w.i32(int32(len(m.Body)))
	w.raw(m.Body)
}

func (*RpcRequest) isItem() {}

// BytesAfterFrame implements Transport.
func (m *RpcRequest) BytesAfterFrame() int64 {
	return 0
}

// RpcResponse is type 4. Answers an RPC or an upload.
type RpcResponse struct {
	// The id of the request.
	RequestID int64
	// The handler's answer.
	Body []byte
}

func (*RpcResponse) isTransport() {}

func (m *RpcResponse) read(r *reader) {
	m.RequestID = r.i64()
	r.i32() // Spark ignores the body's length, right or wrong.
	m.Body = r.take(len(r.rest))
}

func (m *RpcResponse) write(w *writer) {
	w.startFrame(4)
	w.i64(m.RequestID)
	w.i32(int32(len(m.Body)))
	w.raw(m.Body)
}

func (*RpcResponse) isItem() {}

// BytesAfterFrame implements Transport.
func (m *RpcResponse) BytesAfterFrame() int64 {
	return 0
}

// RpcFailure is type 5. Says that an RPC, an upload or a request for merged block metadata failed.
type RpcFailure struct {
	// The id of the request.
	RequestID int64
	// The reason; from Spark, a stack trace.
	Error string
}

func (*RpcFailure) isTransport() {}

func (m *RpcFailure) read(r *reader) {
	m.RequestID = r.i64()
	m.Error = r.string()
}

func (m *RpcFailure) write(w *writer) {
	w.startFrame(5)
	w.i64(m.RequestID)
	w.string(m.Error)
}

func (*RpcFailure) isItem() {}

// BytesAfterFrame implements Transport.
func (m *RpcFailure) BytesAfterFrame() int64 {
	return 0
}

// StreamRequest is type 6. Asks for a download of any size. Answers come in request order, and name what they answer.
type StreamRequest struct {
	// A name that the peer's stream manager understands.
	StreamID string
}

func (*StreamRequest) isTransport() {}

func (m *StreamRequest) read(r *reader) {
	m.StreamID = r.string()
}

func (m *StreamRequest) write(w *writer) {
	w.startFrame(6)
	w.string(m.StreamID)
}

func (*StreamRequest) isItem() {}

// BytesAfterFrame implements Transport.
func (m *StreamRequest) BytesAfterFrame() int64 {
	return 0
}

// StreamResponse is type 7. Starts a download, whose bytes follow the frame.
type StreamResponse struct {
	// The stream id of the request.
	StreamID string
	// How many bytes follow the frame. A negative count means none.
	ByteCount int64
}

func (*StreamResponse) isTransport() {}

func (m *StreamResponse) read(r *reader) {
	m.StreamID = r.string()
	m.ByteCount = r.i64()
}

func (m *StreamResponse) write(w *writer) {
	w.startFrame(7)
	w.string(m.StreamID)
	w.i64(m.ByteCount)
}

func (*StreamResponse) isItem() {}

// BytesAfterFrame implements Transport.
func (m *StreamResponse) BytesAfterFrame() int64 {
	return orZero(m.ByteCount)
}

// StreamFailure is type 8. Says that a download cannot start.
type StreamFailure struct {
	// The stream id of the request.
	StreamID string
	// The reason.
	Error string
}

func (*StreamFailure) isTransport() {}

func (m *StreamFailure) read(r *reader) {
	m.StreamID = r.string()
	m.Error = r.string()
}

func (m *StreamFailure) write(w *writer) {
	w.startFrame(8)
	w.string(m.StreamID)
	w.string(m.Error)
}

func (*StreamFailure) isItem() {}

// BytesAfterFrame implements Transport.
func (m *StreamFailure) BytesAfterFrame() int64 {
	return 0
}

// OneWayMessage is type 9. Hands bytes to the peer's handler and expects no answer.
type OneWayMessage struct {
	// The bytes for the handler.
	Body []byte
}

func (*OneWayMessage) isTransport() {}

func (m *OneWayMessage) read(r *reader) {
	r.i32() // Spark ignores the body's length, right or wrong.
	m.Body = r.take(len(r.rest))
}

func (m *OneWayMessage) write(w *writer) {
	w.startFrame(9)
	w.i32(int32(len(m.Body)))
	w.raw(m.Body)
}

func (*OneWayMessage) isItem() {}

// BytesAfterFrame implements Transport.
func (m *OneWayMessage) BytesAfterFrame() int64 {
	return 0
}

// UploadStream is type 10. Starts an upload of any size, whose bytes follow the frame without a go-ahead.
type UploadStream struct {
	// An id from the same space as those of RPCs.
	RequestID int64
	// Tells the handler what is being uploaded.
	Meta []byte
	// How many bytes follow the frame. A negative count means none.
	BodyByteCount int64
}

func (*UploadStream) isTransport() {}

func (m *UploadStream) read(r *reader) {
	m.RequestID = r.i64()
	m.Meta = r.bytes()
	m.BodyByteCount = r.i64()
}

func (m *UploadStream) write(w *writer) {
	w.startFrame(10)
	w.i64(m.RequestID)
	w.bytes(m.Meta)
	w.i64(m.BodyByteCount)
}

func (*UploadStream) isItem() {}

// BytesAfterFrame implements Transport.
func (m *UploadStream) BytesAfterFrame() int64 {
	return orZero(m.BodyByteCount)
}

// MergedBlockMetaRequest is type 11. Asks which map outputs each chunk of a merged shuffle partition holds.
type MergedBlockMetaRequest struct {
	// An id from the same space as those of RPCs.
	RequestID int64
	// The application.
	AppID string
	// The shuffle.
	ShuffleID int32
	// The attempt at merging that shuffle.
	ShuffleMergeID int32
	// The partition.
	ReduceID int32
}

func (*MergedBlockMetaRequest) isTransport() {}

func (m *MergedBlockMetaRequest) read(r *reader) {
	m.RequestID = r.i64()
	m.AppID = r.string()
	m.ShuffleID = r.i32()
	m.ShuffleMergeID = r.i32()
	m.ReduceID = r.i32()
}

func (m *MergedBlockMetaRequest) write(w *writer) {
	w.startFrame(11)
	w.i64(m.RequestID)
	w.string(m.AppID)
	w.i32(m.ShuffleID)
	w.i32(m.ShuffleMergeID)
	w.i32(m.ReduceID)
}

func (*MergedBlockMetaRequest) isItem() {}

// BytesAfterFrame implements Transport.
func (m *MergedBlockMetaRequest) BytesAfterFrame() int64 {
	return 0
}

// MergedBlockMetaSuccess is type 12. Describes the chunks of a merged shuffle partition.
type MergedBlockMetaSuccess struct {
	// The id of the request.
	RequestID int64
	// The number of chunks.
	NumChunks int32
	// One Roaring bitmap of map indexes for each chunk, back to back.
	Body []byte
}

func (*MergedBlockMetaSuccess) isTransport() {}

func (m *MergedBlockMetaSuccess) read(r *reader) {
	m.RequestID = r.i64()
	m.NumChunks = r.i32()
	m.Body = r.take(len(r.rest))
}

func (m *MergedBlockMetaSuccess) write(w *writer) {
	w.startFrame(12)
	w.i64(m.RequestID)
	w.i32(m.NumChunks)
	w.raw(m.Body)
}

func (*MergedBlockMetaSuccess) isItem() {}

// BytesAfterFrame implements Transport.
func (m *MergedBlockMetaSuccess) BytesAfterFrame() int64 {
	return 0
}
