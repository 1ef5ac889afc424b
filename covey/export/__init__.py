"""Runs, trees and vectors in other tools' formats."""
