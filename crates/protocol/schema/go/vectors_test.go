package protocol

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

type vector struct {
	Name, Type, Cause string
	Fields            map[string]any
	Wire, Body        hexBytes
}

type vectorFile struct {
	Valid, Tolerated, Malformed, Bitmaps []vector
}

func load[T any](t *testing.T, name string) (file T) {
	text, err := os.ReadFile("../" + name)
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&file); err != nil {
		t.Fatal(err)
	}
	return file
}

func some[T any](t *testing.T, list []T) []T {
	if len(list) == 0 {
		t.Fatal("a list of vectors is empty")
	}
	return list
}

func cause(err error) string {
	var corrupt *DecodeError
	if errors.As(err, &corrupt) {
		return corrupt.Cause
	}
	return fmt.Sprint("not a DecodeError: ", err)
}

// same compares a decoded value with its form in the vectors.
func same(value reflect.Value, listed any) bool {
	switch value := value.Interface().(type) {
	case Bitmap:
		return hex.EncodeToString(value) == listed.(map[string]any)["wire"]
	case []byte:
		return hex.EncodeToString(value) == listed
	}
	items, isList := listed.([]any)
	if !isList {
		return fmt.Sprint(value) == fmt.Sprint(listed)
	}
	equal := value.Len() == len(items)
	for i := 0; equal && i < len(items); i++ {
		equal = same(value.Index(i), items[i])
	}
	return equal
}

func checkFields(t *testing.T, name string, decoded any, typeName string, fields map[string]any) {
	value := reflect.Indirect(reflect.ValueOf(decoded))
	if !value.IsValid() || !strings.EqualFold(value.Type().Name(), typeName) {
		t.Fatalf("%s: got a %T", name, decoded)
	}
	for key, listed := range fields {
		field := value.FieldByNameFunc(func(field string) bool {
			return strings.EqualFold(field, strings.ReplaceAll(key, "_", ""))
		})
		if !same(field, listed) {
			t.Fatalf("%s: %s is %v", name, key, field)
		}
	}
}

func checkMessage(t *testing.T, v vector, message any, afterFrame []byte, isValid bool) {
	checkFields(t, v.Name, message, v.Type, v.Fields)
	body := afterFrame
	if field := reflect.ValueOf(message).Elem().FieldByName("Body"); field.IsValid() {
		body = field.Bytes()
	}
	if !bytes.Equal(body, v.Body) {
		t.Fatalf("%s: the body is %x", v.Name, body)
	}
	wire, err := Encode(message.(Message))
	if err != nil || isValid && !bytes.Equal(append(wire, afterFrame...), v.Wire) {
		t.Fatalf("%s: encoded as %x, %v", v.Name, wire, err)
	}
}

// cuts gives the wire in two pieces at every byte, and then one byte at a time.
func cuts(wire []byte) (all [][][]byte) {
	for at := 0; at <= len(wire); at++ {
		all = append(all, [][]byte{wire[:at], wire[at:]})
	}
	var single [][]byte
	for at := range wire {
		single = append(single, wire[at:at+1])
	}
	return append(all, single)
}

func feed(d *FrameDecoder, pieces ...[]byte) (messages []Item, body []byte, err error) {
	for _, piece := range pieces {
		d.Feed(piece)
		for {
			item, err := d.Next()
			if errors.Is(err, ErrIncomplete) {
				break
			} else if err != nil {
				return messages, body, err
			} else if piece, ok := item.(BodyPiece); ok {
				body = append(body, piece.Data...)
			} else {
				messages = append(messages, item)
			}
		}
	}
	return messages, body, nil
}

func TestFramesCutAtEveryByte(t *testing.T) {
	file := load[vectorFile](t, "vectors/transport.json")
	var connection []byte
	count := 0
	for i, v := range append(some(t, file.Valid), some(t, file.Tolerated)...) {
		isWhole := !strings.HasSuffix(v.Name, "_header_only")
		for _, pieces := range cuts(v.Wire) {
			var d FrameDecoder
			messages, body, err := feed(&d, pieces...)
			if err != nil || len(messages) != 1 || (d.Finish() == nil) != isWhole {
				t.Fatalf("%s: got %v, %v", v.Name, messages, err)
			}
			checkMessage(t, v, messages[0], body, i < len(file.Valid))
		}
		for at := 1; at < len(v.Wire); at++ {
			var d FrameDecoder
			if _, _, err := feed(&d, v.Wire[:at]); err != nil || cause(d.Finish()) != "truncated" {
				t.Fatalf("%s: its first %d bytes gave %v, %v", v.Name, at, err, d.Finish())
			}
		}
		if isWhole {
			connection, count = append(connection, v.Wire...), count+1
		}
	}
	for _, pieces := range cuts(connection) {
		if messages, _, err := feed(new(FrameDecoder), pieces...); err != nil || len(messages) != count {
			t.Fatalf("all in a row: got %d messages, %v", len(messages), err)
		}
	}
	for _, v := range some(t, file.Malformed) {
		for _, pieces := range cuts(v.Wire) {
			var d FrameDecoder
			messages, _, err := feed(&d, pieces...)
			if _, again := d.Next(); len(messages) > 0 || cause(err) != v.Cause || cause(again) != v.Cause {
				t.Fatalf("%s: got %v, %v", v.Name, messages, err)
			}
		}
	}
}

func checkBodies[M Message](t *testing.T, family string, decode func([]byte) (M, error)) {
	file := load[vectorFile](t, "vectors/"+family+".json")
	for i, v := range append(some(t, file.Valid), some(t, file.Tolerated)...) {
		frame, _ := Encode(&RpcRequest{Body: v.Wire})
		for _, pieces := range cuts(frame) {
			frames, _, _ := feed(new(FrameDecoder), pieces...)
			message, err := decode(frames[0].(*RpcRequest).Body)
			if err != nil {
				t.Fatalf("%s: %v", v.Name, err)
			}
			checkMessage(t, v, message, nil, i < len(file.Valid))
		}
		// Only a body, which is whatever is left, can be cut short unnoticed.
		for at := 0; i < len(file.Valid) && at < len(v.Wire)-len(v.Body); at++ {
			if _, err := decode(v.Wire[:at]); cause(err) != "truncated" && cause(err) != "count" {
				t.Fatalf("%s: its first %d bytes gave %v", v.Name, at, err)
			}
		}
	}
	for _, v := range some(t, file.Malformed) {
		if _, err := decode(v.Wire); cause(err) != v.Cause {
			t.Errorf("%s: got %v", v.Name, err)
		}
	}
}

func TestBodiesCutAtEveryByte(t *testing.T) {
	checkBodies(t, "auth", DecodeAuth)
	checkBodies(t, "shuffle", DecodeShuffle)
	for _, v := range some(t, load[vectorFile](t, "vectors/shuffle.json").Bitmaps) {
		if r := (reader{rest: append(v.Wire, "next"...)}); !bytes.Equal(r.bitmap(), v.Wire) {
			t.Errorf("%s: measured wrongly", v.Name)
		}
		for at := range v.Wire {
			r := reader{rest: v.Wire[:at]}
			if r.bitmap(); cause(r.err) != "truncated" {
				t.Fatalf("%s: its first %d bytes gave %v", v.Name, at, r.err)
			}
		}
	}
}

func TestNothingIsAllocatedOnAPeersWord(t *testing.T) {
	header := []byte{0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 1}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, waiting := feed(new(FrameDecoder), header)
	_, refused := DecodeShuffle([]byte{10, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff})
	runtime.ReadMemStats(&after)
	if size := after.TotalAlloc - before.TotalAlloc; waiting != nil || cause(refused) != "count" || size > 1<<20 {
		t.Errorf("got %v and %v, in %d bytes", waiting, refused, size)
	}
	if _, _, err := feed(&FrameDecoder{Limit: 1 << 20}, header[:8]); cause(err) != "frame_too_large" {
		t.Errorf("past the limit: got %v", err)
	}
}

func TestBlockIDsAndFiles(t *testing.T) {
	file := load[struct {
		IDs []struct {
			Text, Form string
			Parts      map[string]any
		} `json:"block_ids"`
		NotIDs []string `json:"not_block_ids"`
		Paths  []struct {
			Dirs    []string `json:"local_dirs"`
			SubDirs int      `json:"sub_dirs_per_local_dir"`
			Name    string   `json:"file_name"`
			Path    string
		}
		Outputs []struct {
			ShuffleID int32  `json:"shuffle_id"`
			MapID     string `json:"map_id"`
			Algorithm string
			Files     map[string]string
		} `json:"map_outputs"`
	}](t, "known_answers/blocks.json")
	for _, v := range some(t, file.IDs) {
		id, err := ParseBlockID(v.Text)
		if err != nil || id.String() != v.Text {
			t.Fatalf("%s: got %v, %v", v.Text, id, err)
		}
		checkFields(t, v.Text, id, v.Form, v.Parts)
	}
	for _, text := range some(t, file.NotIDs) {
		if id, err := ParseBlockID(text); err == nil {
			t.Errorf("%q: got %v", text, id)
		}
	}
	for _, v := range some(t, file.Paths) {
		if found, err := FilePath(v.Dirs, v.SubDirs, v.Name); err != nil || path.Clean(found) != path.Clean(v.Path) {
			t.Errorf("%s: got %s, %v", v.Path, found, err)
		}
	}
	for _, v := range some(t, file.Outputs) {
		mapID, _ := strconv.ParseInt(v.MapID, 10, 64)
		for _, name := range []string{
			DataFile(v.ShuffleID, mapID), IndexFile(v.ShuffleID, mapID), ChecksumFile(v.ShuffleID, mapID, v.Algorithm),
		} {
			if _, ok := v.Files[name]; !ok {
				t.Errorf("no file is called %s", name)
			}
		}
	}
	if found, err := FilePath([]string{"/d0"}, DefaultSubDirs, "../x"); err == nil {
		t.Errorf("got %s", found)
	}
}
