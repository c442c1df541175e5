module emberwire/protocol

go 1.19
