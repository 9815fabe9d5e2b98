// Command gateway runs a UAI gateway, and is the tool for working with one.
package main

import (
	"os"

	"github.com/uaigateway/uai-gateway/internal/cli"
)

func main() { os.Exit(cli.Main()) }
