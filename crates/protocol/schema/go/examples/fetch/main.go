// Fetch writes one block of an external shuffle service to standard output.
//
//	go run ./examples/fetch HOST:PORT APP_ID EXEC_ID BLOCK_ID
package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"emberwire/protocol"
)

const timeout = 2 * time.Minute

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 {
		log.Fatal("usage: fetch HOST:PORT APP_ID EXEC_ID BLOCK_ID")
	}
	if err := fetch(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func fetch(address, appID, execID, blockID string) error {
	request, err := openRequest(appID, execID, blockID)
	if err != nil {
		return err
	}
	socket, err := net.DialTimeout("tcp", address, timeout)
	if err != nil {
		return err
	}
	defer socket.Close()
	c := &connection{socket: socket, decoder: protocol.FrameDecoder{Limit: 1 << 20}}

	answer, err := call[*protocol.RpcResponse](c, &protocol.RpcRequest{RequestID: 1, Body: request})
	if err != nil {
		return err
	}
	handle, err := expect[*protocol.StreamHandle](protocol.DecodeShuffle(answer.Body))
	if err != nil {
		return err
	}

	// As a download, the block may be of any size and is never held in memory.
	firstChunk := &protocol.StreamRequest{StreamID: fmt.Sprintf("%d_0", handle.StreamID)}
	_, err = call[*protocol.StreamResponse](c, firstChunk)
	for err == nil && c.decoder.BodyRemaining() > 0 {
		var piece protocol.BodyPiece
		if piece, err = expect[protocol.BodyPiece](c.receive()); err == nil {
			_, err = os.Stdout.Write(piece.Data)
		}
	}
	return err
}

func openRequest(appID, execID, blockID string) ([]byte, error) {
	id, err := protocol.ParseBlockID(blockID)
	if err != nil {
		return nil, err
	}
	if id, ok := id.(protocol.ShuffleBlockID); ok {
		return protocol.Encode(&protocol.FetchShuffleBlocks{
			AppID: appID, ExecID: execID, ShuffleID: id.ShuffleID,
			MapIDs: []int64{id.MapID}, ReduceIDs: [][]int32{{id.ReduceID}},
		})
	}
	return protocol.Encode(&protocol.OpenBlocks{AppID: appID, ExecID: execID, BlockIDs: []string{blockID}})
}

type connection struct {
	socket  net.Conn
	decoder protocol.FrameDecoder
	buffer  [64 << 10]byte
}

func call[Answer any](c *connection, request protocol.Transport) (none Answer, err error) {
	frame, err := protocol.Encode(request)
	if err != nil {
		return none, err
	}
	if _, err := c.socket.Write(frame); err != nil {
		return none, err
	}
	return expect[Answer](c.receive())
}

func (c *connection) receive() (protocol.Item, error) {
	for {
		if item, err := c.decoder.Next(); !errors.Is(err, protocol.ErrIncomplete) {
			return item, err
		}
		if err := c.socket.SetDeadline(time.Now().Add(timeout)); err != nil {
			return nil, err
		}
		size, err := c.socket.Read(c.buffer[:])
		if err != nil {
			return nil, fmt.Errorf("the connection ended: %w", err)
		}
		c.decoder.Feed(c.buffer[:size])
	}
}

func expect[T any](item any, err error) (T, error) {
	wanted, ok := item.(T)
	if err == nil && !ok {
		err = fmt.Errorf("the service answered %.300q", fmt.Sprintf("%T%+v", item, item))
	}
	return wanted, err
}
