// Package gorm tests package table with GORM's models. It is a module of its own, so that the
// library's go.mod does not name GORM.
package gorm
